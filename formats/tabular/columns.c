#include "formats/tabular/columns.h"

#include "common/base/text.h"
#include "formats/tabular/roles.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct {
    const gb_row_reader *csv;
    gb_columns *columns;
    const char **flags; /* that gave each column its role */
} chooser;

static gb_status assign(chooser *c, size_t column, gb_column_role role, const char *flag,
                        gb_error *err)
{
    gb_column *item = &c->columns->items[column];
    if (c->flags[column] && item->role != role)
        return gb_fail(err, GB_INVALID_ARGUMENT, "column '%s' is named in both --%s and --%s",
                       item->name, c->flags[column], flag);
    c->flags[column] = flag;
    item->role = role;
    item->remark = NULL;
    return GB_OK;
}

/* What a flag says about the columns that it lists: a role, or else a way to match. */
typedef struct {
    const char *flag;
    gb_strings lists;
    gb_column_role role;
    gb_match match;
} verdict;

static gb_status apply(chooser *c, size_t column, const verdict *given, gb_error *err)
{
    if (!given->match)
        return assign(c, column, given->role, given->flag, err);
    gb_column *item = &c->columns->items[column];
    if (item->spelling.match && item->spelling.match != given->match)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "column '%s' is named in both --case-sensitive and --ignore-case",
                       item->name);
    item->spelling.match = given->match;
    return GB_OK;
}

/* A column, or the first and last of a range. A name with a dash in it comes first. */
static gb_status find_range(const gb_row_reader *csv, char *text, size_t *first, size_t *last,
                            gb_error *err)
{
    const gb_status status = gb_row_reader_find(csv, text, first, err);
    *last = *first;
    if (status == GB_OK &&
        (!strchr(text, '-') || strspn(text, "0123456789-") < strlen(text) || text[0] == '-' ||
         !strcmp(text, gb_row_reader_column(csv, *first)->name)))
        return GB_OK;
    char *dash = *text ? strchr(text + 1, '-') : NULL;
    if (!dash)
        return status;
    *dash = '\0';
    GB_TRY(gb_row_reader_find(csv, text, first, err));
    GB_TRY(gb_row_reader_find(csv, dash + 1, last, err));
    if (*first > *last)
        return gb_fail(err, GB_INVALID_ARGUMENT, "the range %s-%s runs backwards", text, dash + 1);
    return GB_OK;
}

static gb_status apply_to_all(chooser *c, const verdict *given, gb_error *err)
{
    const gb_strings lists = given->lists;
    for (size_t i = 0, first = 0, last = 0; i < lists.count; i++) {
        const char *list = lists.items[i];
        if (gb_row_reader_find(c->csv, list, &first, err) == GB_OK &&
            strcmp(list, c->columns->items[first].name) == 0) { /* a name may hold commas */
            GB_TRY(apply(c, first, given, err));
            continue;
        }
        GB_AUTO(gb_free) char *copy = gb_strdup(list);
        for (char *rest = copy, *text; (text = strsep(&rest, ","));) {
            if (find_range(c->csv, text, &first, &last, err) != GB_OK)
                return gb_explain(err, "--%s", given->flag);
            for (size_t column = first; column <= last; column++)
                GB_TRY(apply(c, column, given, err));
        }
    }
    return GB_OK;
}

static gb_status guess_label(const chooser *c, bool two_classes, size_t *label, gb_error *err)
{
    static const char *const usual[] = {"label",    "target", "click",   "clicked",
                                        "is_click", "class",  "outcome", "y"};
    size_t first = 0, last = c->columns->count - 1;
    while (first < last && (c->flags[first] || c->columns->items[first].role == GB_COLUMN_IGNORED))
        first++;
    while (last > first && (c->flags[last] || c->columns->items[last].role == GB_COLUMN_IGNORED))
        last--;
    if (c->flags[last])
        return gb_fail(err, GB_INVALID_ARGUMENT, "no column is left to be the label");

    for (size_t i = 0; i < GB_COUNT(usual); i++) {
        for (*label = first; *label <= last; ++*label) {
            const gb_profile *column = gb_row_reader_column(c->csv, *label);
            const bool coordinate = strcmp(usual[i], "y") == 0 && *label != first;
            if (!c->flags[*label] && !coordinate && !(two_classes && column->distinct > 2) &&
                gb_names_alike((gb_view){(char *)usual[i], strlen(usual[i])}, column->name))
                return GB_OK;
        }
    }
    /* With a third class, which reading will point out, it is still the label. */
    for (*label = first; *label <= last; ++*label) {
        if (!c->flags[*label] && strcasecmp(c->columns->items[*label].name, usual[0]) == 0)
            return GB_OK;
    }
    while (last > first && (c->flags[last] || gb_row_reader_column(c->csv, last)->from_folder))
        last--;
    const bool last_fits = !two_classes || gb_row_reader_column(c->csv, last)->distinct <= 2;
    *label = last_fits ? last : first;
    if (last_fits || gb_row_reader_column(c->csv, first)->distinct <= 2)
        return GB_OK;
    return gb_fail(err, GB_INVALID_ARGUMENT,
                   "can't tell which column of %s is the label, since the first and the last both "
                   "have more than two values; pass --label COLUMN%s",
                   gb_row_reader_name(c->csv), gb_row_reader_header_advice(c->csv));
}

static gb_column guess_column(const gb_row_reader *csv, size_t index, gb_column_role whole_numbers)
{
    const gb_profile *profile = gb_row_reader_column(csv, index);
    gb_column column = {gb_strdup(profile->name)};
    /* A level of pandas' index may come after one with a name. */
    const bool is_index = index == 0 || (!profile->skips && profile->filled > 2);
    const size_t count = gb_row_reader_column_count(csv);
    if (profile->named
            ? count > 2 && gb_guess_renamed_index(profile)
            : is_index && index + 1 < count && gb_row_reader_column(csv, index + 1)->named)
        column.remark = "ignored, as row numbers or ids";
    else
        gb_guess_role(profile, whole_numbers, &column);
    return column;
}

static void tell(const chooser *c, const gb_column *column, const char *phrase)
{
    GB_AUTO(gb_free) char *text = gb_format("Column '%.60s' %s", column->name, phrase);
    gb_text_make_printable(text);
    gb_row_note(c->csv, "%s", text);
}

/* Settles what the flags have left open about a column that has its role. */
static void settle(const chooser *c, size_t index, bool tells)
{
    const gb_profile *profile = gb_row_reader_column(c->csv, index);
    gb_column *column = &c->columns->items[index];
    column->has_placeholders = column->role == GB_COLUMN_NUMERIC && gb_guess_placeholders(profile);
    column->has_times = column->role == GB_COLUMN_NUMERIC && profile->numbers == 0 &&
                        gb_guess_shape(profile) == GB_SHAPE_TIME;
    const char *doubt = tells && !c->flags[index] ? gb_guess_doubt(profile, column) : NULL;
    if (doubt)
        tell(c, column, doubt);
    if (column->spelling.match)
        return;
    const bool has_categories = column->role & GB_COLUMN_CATEGORICAL || column->has_placeholders;
    const gb_variant_kind variants = has_categories ? gb_guess_variants(profile) : GB_NO_VARIANTS;
    if (has_categories || column->role == GB_COLUMN_LABEL)
        column->spelling.match = variants == GB_WORD_VARIANTS      ? GB_MATCH_ANY_CASE
                                 : variants == GB_UNCLEAR_VARIANTS ? GB_MATCH_CASE
                                                                   : GB_MATCH_KNOWN;
    if (!tells || variants == GB_NO_VARIANTS)
        return;
    const char *outcome = variants == GB_WORD_VARIANTS
                              ? "They are joined; to keep them apart, name it in --case-sensitive"
                              : "They are kept apart, since ids can differ by case alone; to join "
                                "them, name it in --ignore-case";
    GB_AUTO(gb_free)
    char *text = gb_format("has values such as '%s' in more than one letter case. %s",
                           profile->variant, outcome);
    tell(c, column, text);
}

bool gb_choices_name_columns(const gb_column_choices *choices)
{
    return choices->label || choices->weight || choices->numeric.count ||
           choices->categorical.count || choices->ignored.count || choices->case_sensitive.count ||
           choices->any_case.count;
}

static gb_status apply_flags(chooser *c, const gb_column_choices *choices, gb_error *err)
{
    const verdict verdicts[] = {
        {"numeric", choices->numeric, GB_COLUMN_NUMERIC},
        {"categorical", choices->categorical, GB_COLUMN_CATEGORICAL},
        {"ignore", choices->ignored, GB_COLUMN_IGNORED},
        {"case-sensitive", choices->case_sensitive, .match = GB_MATCH_CASE},
        {"ignore-case", choices->any_case, .match = GB_MATCH_ANY_CASE},
    };
    for (size_t i = 0; i < GB_COUNT(verdicts); i++)
        GB_TRY(apply_to_all(c, &verdicts[i], err));
    size_t weight = 0;
    if (!choices->weight)
        return GB_OK;
    if (gb_row_reader_find(c->csv, choices->weight, &weight, err) != GB_OK)
        return gb_explain(err, "--weight");
    return assign(c, weight, GB_COLUMN_WEIGHT, "weight", err);
}

/* Nothing is said about the columns that are `known`. */
static gb_status choose(gb_row_reader *csv, const gb_column_choices *choices, const bool *known,
                        gb_columns *columns, gb_error *err)
{
    const size_t count = gb_row_reader_column_count(csv);
    GB_AUTO(gb_columns_clear)
    gb_columns chosen = {gb_alloc(count, sizeof(gb_column)), count, count};
    GB_AUTO(gb_free) const char **flags = gb_alloc(count, sizeof *flags);
    for (size_t i = 0; i < count; i++)
        chosen.items[i] = guess_column(csv, i, choices->whole_numbers);
    chooser c = {csv, &chosen, flags};
    GB_TRY(apply_flags(&c, choices, err));
    if (!choices->unlabelled) {
        if (!choices->label)
            GB_TRY(guess_label(&c, choices->two_classes, &chosen.label, err));
        else if (gb_row_reader_find(csv, choices->label, &chosen.label, err) != GB_OK)
            return gb_explain(err, "--label");
        /* --numeric or --categorical may say what kind of label it is. */
        if (chosen.items[chosen.label].role & GB_COLUMN_BOTH)
            flags[chosen.label] = NULL;
        GB_TRY(assign(&c, chosen.label, GB_COLUMN_LABEL, "label", err));
    }

    size_t features = 0;
    const char *advice = count == 1 ? "; if its cells are separated, pass --separator" : "";
    for (size_t i = 0; i < count; i++) {
        const bool is_new = !known[i];
        if (is_new && !flags[i] && chosen.items[i].role == GB_COLUMN_CATEGORICAL &&
            gb_guess_packed_numbers(gb_row_reader_column(csv, i)))
            return gb_fail(
                err, GB_INVALID_ARGUMENT,
                "%s: column '%.60s' has numbers inside text, as in [0.5, 1] or x:0.5; give each a "
                "column, or save vectors as "
                "Parquet or LIBSVM; or else name the column in --categorical or --ignore",
                gb_row_reader_name(csv), chosen.items[i].name);
        settle(&c, i, is_new);
        features += chosen.items[i].role & GB_COLUMN_BOTH || !is_new;
        if (chosen.items[i].remark)
            advice = "; to learn from row numbers or ids, name them in --numeric or --categorical";
    }
    gb_row first;
    if (features == 0) /* a fault in the first row hides the columns */
        GB_TRY(gb_row_reader_next(csv, &first, err));
    if (features == 0)
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s has no column to learn from%s",
                       gb_row_reader_name(csv), advice);
    chosen.missing = columns->missing;
    *columns = chosen;
    chosen = (gb_columns){0};
    gb_row_reader_use(csv, columns);
    return GB_OK;
}

gb_status gb_columns_choose(gb_row_reader *csv, const gb_column_choices *choices,
                            gb_columns *columns, gb_error *err)
{
    GB_AUTO(gb_free) bool *known = gb_alloc(gb_row_reader_column_count(csv) + 1, sizeof *known);
    for (size_t i = 0, place = 0; choices->earlier && i < choices->earlier->count; i++) {
        if (gb_row_reader_find(csv, choices->earlier->items[i].name, &place, err) == GB_OK)
            known[place] = true;
    }
    return choose(csv, choices, known, columns, err);
}

gb_status gb_columns_add_new(gb_row_reader *csv, gb_column_choices choices, gb_columns *columns,
                             gb_error *err)
{
    const size_t width = gb_row_reader_file_width(csv);
    GB_AUTO(gb_free) bool *known = gb_alloc(width, sizeof *known);
    size_t others = width;
    for (size_t i = 0; i < columns->count; i++) {
        if (gb_row_reader_place(csv, i) < width) {
            known[gb_row_reader_place(csv, i)] = true;
            others--;
        }
    }
    if (others == 0)
        return GB_OK;
    /* The flags' numbers are those of the file's columns, not of the model's. */
    GB_AUTO(gb_columns_clear) gb_columns own = {0};
    choices.unlabelled = true;
    GB_TRY(gb_row_reader_select(csv, NULL, err));
    GB_TRY(choose(csv, &choices, known, &own, err));
    columns->items = gb_resize(columns->items, columns->count + others, sizeof *columns->items);
    for (size_t i = 0; i < width; i++) {
        if (known[i])
            continue;
        columns->items[columns->count++] = own.items[i];
        own.items[i].name = NULL;
    }
    return gb_row_reader_select(csv, columns, err);
}

size_t gb_columns_find(const gb_columns *columns, const char *name)
{
    char *end = NULL;
    const long long number = strtoll(name, &end, 10);
    for (int loosely = 0; loosely < (*end ? 2 : 1); loosely++) {
        for (size_t i = 0; i < columns->count; i++) {
            const char *own = columns->items[i].name;
            if (loosely ? gb_names_alike((gb_view){(char *)name, strlen(name)}, own)
                        : strcmp(own, name) == 0)
                return i;
        }
    }
    const size_t numbered = number > 0 ? (size_t)number - 1 : columns->count + (size_t)number;
    return *end ? columns->count : GB_MIN(numbered, columns->count);
}

gb_status gb_columns_rename_label(gb_columns *columns, const char *name, gb_error *err)
{
    const size_t column = gb_columns_find(columns, name);
    if (column == columns->label)
        return GB_OK;
    if (column < columns->count)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--label: the model's label is '%s', not '%s'",
                       columns->items[columns->label].name, columns->items[column].name);
    if (gb_columns_are_numbered(columns))
        return gb_fail(err, GB_INVALID_ARGUMENT, "--label: the model's columns have no names");
    free(columns->items[columns->label].name);
    columns->items[columns->label].name = gb_strdup(name);
    return GB_OK;
}

gb_status gb_columns_set_weight(gb_columns *columns, const char *name, gb_error *err)
{
    const size_t count = columns->count, earlier = gb_columns_weight(columns);
    if (earlier < count)
        columns->items[earlier].role = GB_COLUMN_IGNORED;
    if (!name)
        return GB_OK;
    const size_t column = gb_columns_find(columns, name);
    if (column == count) {
        const bool was_numbered = gb_columns_are_numbered(columns);
        columns->items = gb_resize(columns->items, ++columns->count, sizeof *columns->items);
        columns->items[column] = (gb_column){gb_strdup(name)};
        columns->label += columns->label == count;
        if (was_numbered && !gb_columns_are_numbered(columns))
            return gb_fail(err, GB_INVALID_ARGUMENT,
                           "--weight: the model's %zu columns have no names, so new weights must "
                           "be column %zu",
                           count, count + 1);
    }
    gb_column *item = &columns->items[column];
    if (item->role != GB_COLUMN_IGNORED)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--weight: column '%s' is the model's %s",
                       item->name, column == columns->label ? "label" : "feature");
    item->role = GB_COLUMN_WEIGHT;
    item->is_demanded = true;
    item->remark = NULL;
    return GB_OK;
}
