#include "tests/fuzz/fuzz.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static char *directory;

gb_bytes fuzz_split(gb_bytes *rest, const char *mark)
{
    const gb_bytes all = *rest;
    const char *at = all.data ? memmem(all.data, all.size, mark, strlen(mark)) : NULL;
    if (!at) {
        *rest = (gb_bytes){0};
        return all;
    }
    const size_t size = (size_t)(at - (const char *)all.data);
    *rest = (gb_bytes){at + strlen(mark), all.size - size - strlen(mark)};
    return (gb_bytes){all.data, size};
}

static int remove_entry(const char *path, const struct stat *facts, int type, struct FTW *place)
{
    (void)facts, (void)type;
    return place->level ? remove(path) : 0;
}

const char *fuzz_begin(void)
{
    if (!directory) {
        directory = gb_format("%s/fuzz-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
        gb_allocated(mkdtemp(directory));
    }
    nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return directory;
}

char *fuzz_file(const char *name, gb_bytes content)
{
    char *path = gb_format("%s/%s", directory, name);
    umask(077); /* a key that others can read is refused unread */
    FILE *file = gb_allocated(fopen(path, "wb"));
    if (content.size)
        fwrite(content.data, 1, content.size, file);
    fclose(file);
    return path;
}

void fuzz_files(gb_bytes input)
{
    while (input.data) {
        gb_bytes content = fuzz_split(&input, FUZZ_NEXT_PART);
        const gb_bytes line = fuzz_split(&content, "\n");
        char name[64] = "";
        memcpy(name, line.data, GB_MIN(line.size, sizeof name - 1));
        if (*name && !strpbrk(name, "./"))
            free(fuzz_file(name, content));
    }
}

void fuzz_touch(const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        (void)((const volatile uint8_t *)data)[i];
}
