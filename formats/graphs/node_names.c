#include "formats/graphs/node_names.h"

#include "common/base/memory.h"
#include "common/base/text.h"
#include "formats/text/unicode.h"

#include <stdlib.h>
#include <string.h>

gb_status gb_node_names_reserve(gb_node_names *nodes, size_t count, gb_error *err)
{
    if (!nodes->names)
        nodes->names = gb_vocabulary_new();
    const size_t needed = gb_vocabulary_size(nodes->names) + count, capacity = 2 * needed;
    if (needed <= nodes->capacity)
        return GB_OK;
    uint64_t *spellings = reallocarray(nodes->spellings, capacity, sizeof *spellings);
    nodes->spellings = spellings ? spellings : nodes->spellings;
    uint8_t *ends = realloc(nodes->ends, capacity);
    nodes->ends = ends ? ends : nodes->ends;
    if (!spellings || !ends)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for more than %zu nodes", nodes->capacity);
    nodes->capacity = capacity;
    return GB_OK;
}

void gb_node_names_release(gb_node_names *nodes)
{
    gb_vocabulary_destroy(&nodes->names);
    gb_free(&nodes->spellings);
    gb_free(&nodes->ends);
    nodes->capacity = 0;
}

static const char *folded(const char *name, gb_unicode_buffer *buffer)
{
    return gb_unicode_fold((gb_view){(char *)name, strlen(name)}, buffer).data;
}

char *gb_node_names_case_doubt(const gb_vocabulary *names)
{
    GB_AUTO(gb_vocabulary_destroy) gb_vocabulary *capitalised = gb_vocabulary_new();
    GB_AUTO(gb_unicode_buffer_release) gb_unicode_buffer buffer = {0};
    const char *example = NULL;
    size_t doubles = 0;
    gb_error err;
    for (uint32_t i = 0, id = 0; i < gb_vocabulary_size(names); i++) {
        const char *name = gb_vocabulary_word(names, i), *lower = folded(name, &buffer);
        if (!*lower || strcmp(name, lower) == 0 ||
            gb_vocabulary_add_one(capitalised, lower, &id, &err) != GB_OK)
            continue;
        if (gb_vocabulary_count(capitalised, id) > 1 ||
            gb_vocabulary_find(names, lower) != GB_NO_WORD) {
            example = example ? example : name;
            doubles++;
        }
    }
    if (!example)
        return NULL;
    GB_AUTO(gb_free) char *lower = gb_strdup(folded(example, &buffer));
    const char *other = NULL;
    for (uint32_t i = 0; !other; i++) {
        const char *name = gb_vocabulary_word(names, i);
        other = name != example && strcmp(folded(name, &buffer), lower) == 0 ? name : NULL;
    }
    char *text =
        gb_format("'%.60s' and '%.60s' differ only in letter case, and are two nodes (%zu such in "
                  "all); pass --ignore-case to make them one, or --case-sensitive if that is meant",
                  example, other, doubles);
    gb_text_make_printable(text);
    return text;
}
