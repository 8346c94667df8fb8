#include "formats/tabular/row_values.h"

#include <math.h>

enum { QUOTED_BYTES = 60 };

void gb_row_values_clear(gb_row_values *values)
{
    gb_row_reader_destroy(&values->reader);
    gb_speller_clear(&values->speller);
}

gb_status gb_row_values_open(gb_row_values *values, gb_row_source source, gb_columns *columns,
                             gb_error *err)
{
    source.options.missing = gb_columns_add_missing(columns, source.options.missing);
    source.columns = columns->count ? columns : NULL;
    return gb_row_reader_open(&source, &values->reader, err);
}

static const gb_columns *columns_of(const gb_row_values *values)
{
    return gb_row_reader_columns(values->reader);
}

gb_status gb_row_quantity(gb_row_values *values, size_t column, double *number, bool *is_word,
                          gb_error *err)
{
    *is_word = false;
    if (gb_row_number(values->reader, column, number, NULL) == GB_OK)
        return GB_OK;
    *is_word = columns_of(values)->items[column].has_placeholders &&
               gb_cell_kind_of(gb_row_category(values->reader, column)) == GB_CELL_TEXT;
    return *is_word ? GB_OK : gb_row_number(values->reader, column, number, err);
}

size_t gb_row_item_count(const gb_row_values *values, size_t column)
{
    const gb_datum cell = gb_row_datum(values->reader, column);
    return cell.type == GB_DATUM_LIST ? cell.list.count : 1;
}

gb_view gb_row_item(gb_row_values *values, size_t column, size_t index)
{
    const gb_datum cell = gb_row_datum(values->reader, column);
    return gb_spell(&values->speller, &columns_of(values)->items[column].spelling,
                    cell.type == GB_DATUM_LIST
                        ? gb_row_category_of(values->reader, cell.list.items[index])
                        : gb_row_category(values->reader, column));
}

gb_match gb_label_match(const gb_columns *columns)
{
    return columns->label < columns->count ? columns->items[columns->label].spelling.match
                                           : GB_MATCH_BYTES;
}

gb_view gb_row_label(gb_row_values *values)
{
    const gb_columns *columns = columns_of(values);
    const gb_view name = gb_row_category(values->reader, columns->label);
    return gb_label_match(columns) == GB_MATCH_BYTES
               ? name
               : gb_unicode_normalize(name, &values->speller.normal);
}

gb_status gb_row_class(gb_row_values *values, gb_classes *classes, uint32_t most, uint32_t *id,
                       gb_error *err)
{
    const gb_columns *columns = columns_of(values);
    const gb_view name = gb_row_label(values);
    if (name.size == 0)
        return gb_row_fail(values->reader, columns->label, err, "the label is missing");
    const uint32_t count = gb_classes_count(classes);
    const gb_match match = gb_label_match(columns);
    *id =
        count < most ? gb_classes_add(classes, name, match) : gb_classes_find(classes, name, match);
    if (*id != GB_NO_CLASS)
        return GB_OK;
    GB_AUTO(gb_free) char *list = gb_classes_list(classes);
    const bool by_case = gb_classes_find(classes, name, GB_MATCH_ANY_CASE) != GB_NO_CLASS ||
                         gb_classes_variants(classes).first;
    return gb_row_fail(values->reader, columns->label, err,
                       "the label '%.*s' is not one of the %u %s (%s)%s",
                       (int)GB_MIN(name.size, QUOTED_BYTES), name.data, count,
                       most ? "classes so far" : "classes of the model", list,
                       by_case ? "; to join labels that differ in letter case, train with the "
                                 "column in --ignore-case"
                       : most  ? ", and there can be no more; is this the right --label?"
                               : "");
}

/* A file that is one column short may lack the label, or else an ignored first column. */
static void note_short_file(gb_row_values *values, const gb_classes *classes)
{
    const gb_columns *columns = columns_of(values);
    const size_t last = columns->count - 2;
    if (columns->label != last + 1 || columns->items[0].role != GB_COLUMN_IGNORED ||
        gb_row_reader_place(values->reader, 0) != 0 ||
        gb_classes_find(classes, gb_row_category(values->reader, last), GB_MATCH_BYTES) ==
            GB_NO_CLASS)
        return;
    gb_row_note(values->reader,
                "%s has no header and is one column short, so it is taken to lack the label; if "
                "it lacks the first column instead, give it a header",
                gb_row_reader_name(values->reader));
}

gb_status gb_row_check_places(gb_row_values *values, const gb_classes *classes, gb_error *err)
{
    const gb_columns *columns = columns_of(values);
    if (gb_row_reader_has_header(values->reader) && !gb_columns_are_numbered(columns))
        return GB_OK;
    if (gb_row_reader_place(values->reader, columns->label) == GB_NO_COLUMN) {
        if (!values->labels_fit)
            note_short_file(values, classes);
        values->labels_fit = true;
        return GB_OK;
    }
    /* Among many classes, the model may well lack a rare one. */
    if (values->labels_fit && gb_classes_count(classes) > 2)
        return GB_OK;
    const gb_view name = gb_row_label(values);
    if (name.size == 0)
        return GB_OK;
    values->labels_fit = gb_classes_find(classes, name, gb_label_match(columns)) != GB_NO_CLASS;
    if (values->labels_fit)
        return GB_OK;
    GB_AUTO(gb_free) char *list = gb_classes_list(classes);
    return gb_row_fail(
        values->reader, columns->label, err,
        "'%.*s' is in the label's place, but is no class of the model (%s), so the "
        "columns may be shifted; give the file a header, or only the model's columns",
        (int)GB_MIN(name.size, QUOTED_BYTES), name.data, list);
}

gb_status gb_row_weight(gb_row_values *values, size_t column, double *weight, gb_error *err)
{
    *weight = 1;
    if (column == columns_of(values)->count ||
        gb_row_reader_place(values->reader, column) == GB_NO_COLUMN)
        return GB_OK;
    GB_TRY(gb_row_number(values->reader, column, weight, err));
    if (isnan(*weight))
        return gb_row_fail(values->reader, column, err, "the weight is missing");
    return *weight >= 0
               ? GB_OK
               : gb_row_fail(values->reader, column, err, "the weight %g is negative", *weight);
}
