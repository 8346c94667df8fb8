/* What lies between a name and its bytes. The first byte chooses among these. */
#include "formats/sources/pattern.h"
#include "formats/sources/s3_reply.h"
#include "formats/text/inputs.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static void try_reply(gb_view content)
{
    GB_AUTO(gb_s3_reply_release) gb_s3_reply reply = {0};
    const bool parsed = gb_s3_reply_parse(content, &reply);
    for (size_t i = 0; parsed && i < reply.objects.count; i++)
        if (!*((const gb_s3_object *)reply.objects.items[i])->key)
            abort();
}

static void try_name(gb_view content)
{
    GB_AUTO(gb_free) char *path = gb_allocated(strndup(content.data, GB_MIN(content.size, 100)));
    GB_AUTO(gb_source_release) gb_source source = gb_source_copy(&(gb_source){path});
    gb_source_add_partitions(&source, path, gb_pattern_base(path));
    GB_AUTO(gb_free) char *pattern = gb_allocated(strndup(path, 12));
    gb_pattern_match(pattern, path + strlen(pattern));
    if (gb_path_is_secret(path) && strlen(source.name) >= strlen(path))
        abort();
}

/* How many bytes the source holds, up to a fault or a limit. */
static size_t read_all(gb_source source, const char *encoding)
{
    enum { MOST_BYTES = 4 << 20 };
    GB_AUTO(gb_inputs_destroy)
    gb_inputs *inputs =
        gb_inputs_of((gb_sources){&source, 1}, (gb_input_options){.encoding = encoding});
    gb_error err;
    size_t total = 0;
    for (gb_input *input; gb_inputs_next(inputs, &input, &err) == GB_OK && input;
         gb_input_destroy(&input)) {
        for (gb_view some;
             total < MOST_BYTES && gb_input_peek(input, 1, &some, &err) == GB_OK && some.size;
             total += some.size) {
            fuzz_touch(some.data, some.size + GB_INPUT_PADDING);
            gb_input_skip(input, some.size);
        }
    }
    return total;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;
    const gb_view content = {(char *)data + 1, size - 1};
    fuzz_begin();
    GB_AUTO(gb_free) char *path = fuzz_file("source", (gb_bytes){data + 1, size - 1});
    const uint64_t cut = 1 + data[1] % content.size;
    if (*data == 'x')
        try_reply(content);
    else if (*data == 'n')
        try_name(content);
    else if (*data != 'r')
        read_all((gb_source){path}, *data == 'e' ? "shift_jis" : NULL);
    else if (read_all((gb_source){path, .end = cut}, NULL) +
                 read_all((gb_source){path, .start = cut, .end = size}, NULL) !=
             content.size)
        abort();
    return 0;
}
