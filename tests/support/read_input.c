/* Prints what some inputs hold, for the tests of sources. Each file is a line with its name, its
 * partitions and its size, separated by tabs, and then its bytes.
 * Usage: read_input HOW PATH...
 * HOW is `all`, `one` (a single file is expected), `backwards` (with random access),
 * `ranges=BYTES`, `words=BYTES` (ranges that may end at a space), `encoding=NAME`, or `address`
 * (only work out the URL of an s3:// path). */
#include "common/base/memory.h"
#include "formats/sources/s3.h"
#include "formats/text/inputs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print(const gb_source *source, gb_view contents)
{
    printf("%s\t", source->name);
    for (size_t i = 0; i < source->partition_count; i++) {
        const gb_partition *partition = &source->partitions[i];
        printf("%s=%s\t", partition->key, partition->value ? partition->value : "NULL");
    }
    printf("%zu\n", contents.size);
    fwrite(contents.data, 1, contents.size, stdout);
}

static gb_status print_forwards(gb_input *input, gb_error *err)
{
    GB_AUTO(gb_free) char *all = gb_alloc(1, 1);
    size_t size = 0;
    for (gb_view some = {.size = 1}; some.size > 0; size += some.size) {
        GB_TRY(gb_input_peek(input, 1, &some, err));
        all = gb_resize(all, size + some.size + 1, 1);
        memcpy(all + size, some.data, some.size);
        gb_input_skip(input, some.size);
    }
    print(gb_input_source(input), (gb_view){all, size});
    return GB_OK;
}

static gb_status print_backwards(gb_input *input, gb_error *err)
{
    enum { PIECE = 100000 };
    GB_AUTO(gb_file_destroy) gb_file *file = NULL;
    GB_TRY(gb_input_to_file(input, &file, err));
    GB_AUTO(gb_free) char *all = gb_alloc(gb_file_size(file) + 1, 1);
    for (size_t end = gb_file_size(file), size; (size = GB_MIN(end, PIECE)); end -= size)
        GB_TRY(gb_file_read_at(file, all + end - size, size, end - size, err));
    print(gb_input_source(input), (gb_view){all, gb_file_size(file)});
    return GB_OK;
}

static gb_status print_all(gb_sources sources, const char *how, gb_error *err)
{
    const char *encoding = strncmp(how, "encoding=", 9) == 0 ? how + 9 : NULL;
    GB_AUTO(gb_inputs_destroy)
    gb_inputs *inputs = gb_inputs_of(sources, (gb_input_options){.encoding = encoding});
    for (;;) {
        GB_AUTO(gb_input_destroy) gb_input *input = NULL;
        GB_TRY(gb_inputs_next(inputs, &input, err));
        if (!input)
            return GB_OK;
        GB_TRY((strcmp(how, "backwards") == 0 ? print_backwards : print_forwards)(input, err));
    }
}

static gb_status run(const char *how, const char *const *paths, size_t count, gb_error *err)
{
    if (strcmp(how, "address") == 0) {
        GB_AUTO(gb_free) char *url = NULL;
        GB_TRY(gb_s3_address(*paths, NULL, &url, &(gb_http_request){*paths}, err));
        print(&(gb_source){.name = url}, (gb_view){url, 0});
        return GB_OK;
    }
    if (strcmp(how, "one") == 0) {
        GB_AUTO(gb_input_destroy) gb_input *input = NULL;
        GB_TRY(gb_input_open(*paths, (gb_input_watcher){0}, &input, err));
        return print_forwards(input, err);
    }
    GB_AUTO(gb_sources_release) gb_sources sources = {0};
    GB_TRY(gb_sources_find(paths, count, (gb_input_watcher){0}, &sources, err));
    gb_source range = sources.items[0];
    range.cuts_at_spaces = strncmp(how, "words=", 6) == 0;
    if (!range.cuts_at_spaces && strncmp(how, "ranges=", 7) != 0)
        return print_all(sources, how, err);
    for (; range.start < range.size; range.start = range.end) {
        range.end = range.start + strtoull(strchr(how, '=') + 1, NULL, 10);
        GB_TRY(print_all((gb_sources){&range, 1}, how, err));
    }
    return GB_OK;
}

int main(int argc, char **argv)
{
    gb_error err;
    if (argc < 3)
        return 2;
    if (run(argv[1], (const char *const *)argv + 2, (size_t)argc - 2, &err) == GB_OK)
        return 0;
    fprintf(stderr, "%s\n", err.text);
    return 1;
}
