#include "formats/text/inputs.h"

#include "common/base/memory.h"
#include "formats/sources/contents.h"

struct gb_inputs {
    gb_contents contents;
    gb_input_options options;
    gb_sources found; /* unless the caller has them */
};

gb_status gb_inputs_open(const char *const *paths, size_t count, gb_input_options options,
                         gb_inputs **inputs, gb_error *err)
{
    gb_sources found;
    GB_TRY(gb_encoding_check(options.encoding, err));
    GB_TRY(gb_sources_find(paths, count, options.watcher, &found, err));
    *inputs = gb_inputs_of(found, options);
    (*inputs)->found = found;
    return GB_OK;
}

gb_inputs *gb_inputs_of(gb_sources sources, gb_input_options options)
{
    gb_inputs *inputs = gb_alloc(1, sizeof *inputs);
    *inputs = (gb_inputs){{sources, options.watcher}, options};
    return inputs;
}

void gb_inputs_destroy(gb_inputs **inputsp)
{
    if (!*inputsp)
        return;
    gb_contents_release(&(*inputsp)->contents);
    gb_sources_release(&(*inputsp)->found);
    gb_free(inputsp);
}

gb_status gb_inputs_next(gb_inputs *inputs, gb_input **input, gb_error *err)
{
    const gb_contents *contents = &inputs->contents;
    gb_stream *stream = NULL;
    *input = NULL;
    GB_TRY(gb_contents_next(&inputs->contents, &stream, err));
    if (!stream)
        return GB_OK;
    return gb_input_over(stream, &contents->source, contents->is_stored, inputs->options, input,
                         err);
}
