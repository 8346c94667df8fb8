/* What the writers and readers of vector files share. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <string.h>
#include <strings.h>

/* In the metadata of a .safetensors file, as "format" and "format_version". */
#define GB_VECTORS_FORMAT "gradbus.vectors"
#define GB_VECTORS_VERSION "1"

/* Only so that a damaged header is refused before memory is allocated for it. */
#define GB_MAX_VECTOR_DIM (1 << 24)

static inline bool gb_has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

static inline bool gb_all_finite(const float *values, size_t count)
{
    int strays = 0;
    for (size_t i = 0; i < count; i++)
        strays |= !isfinite(values[i]);
    return !strays;
}
