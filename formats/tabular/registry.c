#include "formats/tabular/registry.h"

#include "formats/arrow/format.h"
#include "formats/arrow/sparse.h"
#include "formats/tabular/csv.h"
#include "formats/tabular/foreign.h"
#include "formats/tabular/json_lines.h"
#include "formats/tabular/libsvm.h"
#include "formats/tabular/vw.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { HEAD_BYTES = 64 << 10 };

/* The first that is sure of a file reads it. CSV takes what is left. */
static const gb_row_format *const formats[] = {
    &gb_parquet_format, &gb_sparse_arrow_format, &gb_arrow_format,  &gb_json_lines_format,
    &gb_vw_format,      &gb_libffm_format,       &gb_libsvm_format, &gb_weighted_libsvm_format,
    &gb_csv_format,
};

const gb_row_format *gb_row_format_named(const char *name)
{
    for (size_t i = 0; i < GB_COUNT(formats); i++) {
        if (strcasecmp(name, formats[i]->name) == 0)
            return formats[i];
    }
    return strcasecmp(name, "tsv") == 0 ? &gb_csv_format : NULL;
}

gb_status gb_row_format_check(const char *name, gb_error *err)
{
    if (gb_row_format_named(name))
        return GB_OK;
    char names[128] = "";
    for (size_t i = 0; i < GB_COUNT(formats); i++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s, ", formats[i]->name);
    return gb_fail(err, GB_INVALID_ARGUMENT, "takes %sor tsv, not '%s'", names, name);
}

gb_status gb_row_format_of(gb_input *input, const gb_read_options *options, gb_row_shape expected,
                           const gb_row_format **format, gb_error *err)
{
    if (options->format) {
        *format = gb_row_format_named(options->format);
        return gb_row_format_check(options->format, err);
    }
    gb_view head;
    GB_TRY(gb_input_sample(input, 0, HEAD_BYTES, &head, err));
    const gb_row_format *possible = NULL;
    for (size_t i = 0; i < GB_COUNT(formats); i++) {
        *format = formats[i];
        if (!formats[i]->recognise || (formats[i]->sparse && expected == GB_LIST_ROWS) ||
            (options->separator && !formats[i]->binary))
            continue;
        const gb_fit fit = formats[i]->recognise(head);
        if (fit == GB_FIT_SURE)
            return GB_OK;
        if (fit == GB_FIT_POSSIBLE && !possible && expected == GB_SPARSE_ROWS)
            possible = formats[i];
    }
    *format = possible ? possible : &gb_csv_format;
    return gb_refuse_foreign(input, head, expected == GB_LIST_ROWS, err);
}
