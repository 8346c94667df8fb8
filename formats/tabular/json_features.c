#include "formats/tabular/json_features.h"

#include "common/base/decimal.h"
#include "formats/tabular/sparse_row.h"
#include "formats/tabular/vw.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>
#include <yajl/yajl_parse.h>

enum { LONGEST_WORD = 1024 };

struct gb_json_features {
    gb_sparse_row row;
    size_t count;
    yajl_handle parser;

    size_t depth; /* 2 in a namespace */
    bool in_list;
    uint64_t seed, nameless;
    char name[LONGEST_WORD + 1];
    size_t name_size;
    const char *fault;
};

gb_json_features *gb_json_features_new(void)
{
    return gb_alloc(1, sizeof(gb_json_features));
}

void gb_json_features_destroy(gb_json_features **featuresp)
{
    if (!*featuresp)
        return;
    if ((*featuresp)->parser)
        yajl_free((*featuresp)->parser);
    gb_sparse_row_clear(&(*featuresp)->row);
    gb_free(featuresp);
}

/* The callbacks return 0 to stop the parser. */
static int stop(gb_json_features *features, const char *fault)
{
    features->fault = fault;
    return 0;
}

/* Unlike VW's, the indices of LIBSVM may have 20 digits. */
static uint64_t key_of(const gb_json_features *features)
{
    const char *name = features->name;
    if (features->seed == 0 && features->name_size == 20 && strspn(name, "0123456789") == 20) {
        errno = 0;
        const uint64_t index = strtoull(name, NULL, 10);
        if (errno == 0)
            return index;
    }
    return gb_vw_feature_key(features->seed, (gb_view){(char *)name, features->name_size});
}

static int add(gb_json_features *features, uint64_t key, double value)
{
    if (!(fabs(value) <= FLT_MAX))
        return stop(features, "is too large for a 32-bit float");
    if (features->count == features->row.capacity)
        gb_sparse_row_reserve(&features->row, 2 * features->count + 64);
    features->row.keys[features->count] = key;
    features->row.values[features->count++] = value;
    return 1;
}

static int on_key(void *context, const unsigned char *name, size_t size)
{
    gb_json_features *features = context;
    features->name_size = GB_MIN(size, LONGEST_WORD);
    memcpy(features->name, name, features->name_size);
    features->name[features->name_size] = '\0';
    return size <= LONGEST_WORD || stop(features, "is longer than 1024 bytes");
}

static int on_value(gb_json_features *features, double value)
{
    if (features->in_list)
        features->name_size = (size_t)sprintf(features->name, "%" PRIu64, features->nameless++);
    return add(features, key_of(features), value);
}

static int on_null(void *features)
{
    return on_value(features, 0);
}

static int on_boolean(void *features, int value)
{
    return on_value(features, value);
}

static bool read_number(const void *text, size_t size, double *value)
{
    char word[LONGEST_WORD + 1], *end = NULL;
    if (size == 0 || size > LONGEST_WORD)
        return false;
    memcpy(word, text, size);
    word[size] = '\0';
    *value = gb_decimal_parse(word, &end);
    return end == word + size;
}

static int on_number(void *features, const char *text, size_t size)
{
    double value = 0;
    return read_number(text, size, &value) ? on_value(features, value)
                                           : stop(features, "has too many digits");
}

static int on_string(void *context, const unsigned char *text, size_t size)
{
    gb_json_features *features = context;
    double value = 0;
    if (features->in_list)
        return on_key(features, text, size) && add(features, key_of(features), 1);
    if (size == 0 || read_number(text, size, &value))
        return on_value(features, value);
    return add(features, XXH3_64bits_withSeed(text, size, key_of(features)), 1);
}

static int on_object(void *context)
{
    gb_json_features *features = context;
    if (++features->depth > 2)
        return stop(features, "is nested too deeply; a namespace holds only features");
    if (features->depth == 2 && features->name_size > 0)
        features->seed = XXH3_64bits(features->name, features->name_size);
    features->nameless = 0;
    return 1;
}

static int on_array(void *features)
{
    ((gb_json_features *)features)->in_list = true;
    return on_object(features);
}

static int on_end(void *context)
{
    gb_json_features *features = context;
    features->depth--;
    features->seed = 0;
    features->in_list = false;
    return 1;
}

static const yajl_callbacks callbacks = {
    .yajl_null = on_null,
    .yajl_boolean = on_boolean,
    .yajl_number = on_number,
    .yajl_string = on_string,
    .yajl_start_map = on_object,
    .yajl_map_key = on_key,
    .yajl_end_map = on_end,
    .yajl_start_array = on_array,
    .yajl_end_array = on_end,
};

gb_status gb_json_features_parse(gb_json_features *features, gb_view object, gb_row_file *file,
                                 gb_example *example, gb_error *err)
{
    if (!features->parser) {
        features->parser = gb_allocated(yajl_alloc(&callbacks, NULL, features));
        yajl_config(features->parser, yajl_allow_multiple_values, 1);
    }
    gb_sparse_row_reserve(&features->row, 0);
    features->count = features->depth = features->seed = 0;
    features->in_list = false;
    features->fault = NULL;
    if (yajl_parse(features->parser, (unsigned char *)object.data, object.size) == yajl_status_ok &&
        features->depth == 0)
        return gb_sparse_row_merge(&features->row, features->count, file, example, err);
    yajl_free(GB_MOVE(features->parser));
    return features->fault ? gb_row_file_fail(file, GB_NO_COLUMN, err, "the feature '%.60s' %s",
                                              features->name, features->fault)
                           : gb_row_file_fail(file, GB_NO_COLUMN, err, "this is not valid JSON");
}
