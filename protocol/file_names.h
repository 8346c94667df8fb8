/* The names of a job's files. */
#pragma once

#include <stdbool.h>
#include <string.h>

/* Whether `name` is `stem` itself, or that with a dot and a number. */
static inline bool gb_file_name_is_of(const char *name, const char *stem)
{
    const size_t length = strlen(stem);
    if (strncmp(name, stem, length) != 0)
        return false;
    const char *rest = name + length;
    return !*rest || (*rest == '.' && !rest[1 + strspn(rest + 1, "0123456789")]);
}
