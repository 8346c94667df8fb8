#include "formats/graphs/edge_columns.h"

#include "formats/tabular/roles.h"
#include "protocol/reader.h"

typedef struct {
    gb_row_reader *rows;
    const gb_row_file *file;
    size_t width;
    gb_edge_columns *columns;
} chooser;

static const gb_profile *profile_of(const chooser *c, size_t column)
{
    static const gb_profile absent = {""};
    return column < c->width ? gb_row_reader_column(c->rows, column) : &absent;
}

static gb_view name_of(const chooser *c, size_t column)
{
    const char *name = profile_of(c, column)->named ? profile_of(c, column)->name : "";
    return (gb_view){(char *)name, strlen(name)};
}

static bool is_taken(const chooser *c, size_t column)
{
    return column == c->columns->ends[0] || column == c->columns->ends[1] ||
           column == c->columns->weight;
}

static size_t find_named(const chooser *c, gb_edge_name_kind kind)
{
    size_t found = GB_NO_COLUMN, best = SIZE_MAX;
    for (size_t i = 0; i < c->width; i++) {
        const size_t rank = gb_edge_name_rank(name_of(c, i), kind);
        if (rank < best && !is_taken(c, i) &&
            !(kind == GB_WEIGHT_NAME && profile_of(c, i)->from_folder)) {
            best = rank;
            found = i;
        }
    }
    return found;
}

static bool is_index(const chooser *c, size_t column)
{
    return column == 0 && c->width > 2 && c->file->has_header &&
           (name_of(c, 0).size == 0 || gb_names_are_twins(name_of(c, 1), name_of(c, 2)) ||
            gb_guess_renamed_index(profile_of(c, 0)));
}

/* As pandas writes its index without a header. The nodes of a chain or a tree may count up too. */
static bool may_be_index(const chooser *c, size_t column)
{
    const gb_profile *first = profile_of(c, 0);
    return column == 0 && c->width > 2 && !c->file->has_header && !first->skips &&
           first->filled > 3 && first->last == (double)first->filled - 1;
}

/* An index, a time, a relation or the like. */
static bool is_aside(const chooser *c, size_t column)
{
    return is_index(c, column) || profile_of(c, column)->from_folder ||
           gb_edge_name_rank(name_of(c, column), GB_OTHER_NAME) != SIZE_MAX;
}

/* How many of the first rows have a name in one column that some row has in the other. */
static size_t count_shared(const chooser *c, size_t one, size_t other)
{
    const gb_head_row *const rows = c->file->head;
    const gb_profile *a = profile_of(c, one), *b = profile_of(c, other);
    size_t shared = 0;
    for (size_t i = 0; !rows && i < a->value_count * b->value_count; i++) /* a format with types */
        shared += a->values[i / b->value_count].exact == b->values[i % b->value_count].exact;
    for (size_t i = 0; i < c->file->head_count; i++) {
        const gb_view name = gb_head_cell(&rows[i], one);
        size_t j = 0;
        while (j < c->file->head_count && !gb_views_equal(name, gb_head_cell(&rows[j], other)))
            j++;
        shared += name.size > 0 && j < c->file->head_count;
    }
    return shared;
}

static bool holds_words(const chooser *c, size_t column)
{
    const gb_profile *profile = profile_of(c, column);
    const bool attributes =
        c->file->head_count > 0 && gb_head_cell(c->file->head, column).data[0] == '{';
    return 2 * profile->numbers < profile->filled && !attributes;
}

/* As in "fox eats hare": the first column shares names with the third, and not with the second. */
static bool holds_triples(const chooser *c, size_t first)
{
    const gb_view names[] = {name_of(c, first), name_of(c, first + 1), name_of(c, first + 2)};
    if (c->width != first + 3 || gb_edge_names_are_triple(names))
        return c->width == first + 3;
    if (!holds_words(c, first + 1) || (c->file->has_header && !holds_words(c, first + 2)) ||
        count_shared(c, first + 1, first) + count_shared(c, first + 1, first + 2) > 0)
        return false;
    const bool shared = count_shared(c, first + 2, first) > 0;
    if (!shared && c->file->has_header && !is_aside(c, first + 1) && !is_aside(c, first + 2))
        gb_row_file_note(c->file, 1,
                         "the first two columns are taken for the nodes; if the rows are "
                         "triples of head, relation and tail, pass --target -1");
    return shared;
}

static void choose_ends(const chooser *c)
{
    size_t *ends = c->columns->ends;
    const size_t named[] = {find_named(c, GB_SOURCE_NAME), find_named(c, GB_TARGET_NAME)};
    for (size_t i = 0; i < 2; i++) {
        if (ends[i] == GB_NO_COLUMN && (named[!i] != GB_NO_COLUMN || ends[!i] != GB_NO_COLUMN) &&
            !is_taken(c, named[i]))
            ends[i] = named[i];
    }
    const size_t first = is_index(c, 0);
    if (ends[0] == ends[1] && !is_taken(c, first + 2) && holds_triples(c, first))
        ends[1] = first + 2;
    size_t plain = 0;
    for (size_t i = first; i < c->width; i++)
        plain += !is_aside(c, i) && gb_edge_name_rank(name_of(c, i), GB_WEIGHT_NAME) == SIZE_MAX;
    for (size_t i = 0; i < 2; i++) {
        for (size_t column = first; ends[i] == GB_NO_COLUMN; column++) {
            if (!is_taken(c, column) && !(plain >= 2 && is_aside(c, column)))
                ends[i] = column;
        }
    }
}

static bool is_time(double value)
{
    const bool is_date = value >= 18000101 && value <= 21001231 && (int)value / 100 % 100 <= 12 &&
                         (int)value % 100 <= 31;
    if (is_date || (value >= 1900 && value <= 2100 && value == (int)value))
        return true;
    for (int unit = 0; unit < 3 && value > 4e9; unit++) /* milli-, micro- and nanoseconds */
        value /= 1000;
    return value >= 3e8 && value <= 4e9; /* 1979 to 2096 */
}

/* Unix times, years, or dates such as 20240131 and 2024-01-31. */
static bool holds_times(const chooser *c, size_t column)
{
    const gb_profile *profile = profile_of(c, column);
    size_t times = 0, filled = 0;
    if (gb_edge_name_is_time(name_of(c, column)))
        return true;
    for (size_t i = 0; i < c->file->head_count; i++) {
        const gb_view cell = gb_head_cell(&c->file->head[i], column);
        double value = 0;
        const gb_cell_kind kind = gb_cell_read(cell, c->file->notation, &value);
        filled += kind != GB_CELL_MISSING;
        times += kind == GB_CELL_NUMBER
                     ? is_time(value)
                     : cell.size >= 8 && strspn(cell.data, "0123456789-/:.") >= 8;
    }
    if (!c->file->head) /* one value can't tell a year from a count */
        return profile->numbers > 0 && profile->last > 2100 && is_time(profile->last);
    return filled > 0 && times == filled;
}

static void choose_weight(const chooser *c)
{
    gb_edge_columns *columns = c->columns;
    columns->weight = find_named(c, GB_WEIGHT_NAME);
    const size_t first = is_index(c, 0);
    const gb_view names[] = {name_of(c, first), name_of(c, first + 1), name_of(c, first + 2)};
    if (columns->weight != GB_NO_COLUMN || gb_edge_names_are_triple(names))
        return;
    size_t left = 0, candidate = GB_NO_COLUMN;
    for (size_t i = 0; i < GB_MAX(c->width, c->file->has_header ? 0 : 3); i++) {
        if (is_taken(c, i) || is_index(c, i) || may_be_index(c, i) || profile_of(c, i)->from_folder)
            continue;
        const bool times = holds_times(c, i);
        left += !times || c->file->has_header;
        /* A relation lies between the ends. */
        const bool words = holds_words(c, i) && (c->file->has_header || i < columns->ends[1]);
        if (!times && !words && !is_aside(c, i))
            candidate = GB_MIN(candidate, i);
        GB_AUTO(gb_free)
        char *note = gb_format(
            "column %zu holds times, so it is left out; if they are weights, pass --weight %zu",
            i + 1, i + 1);
        if (times && !is_aside(c, i) && c->width - is_index(c, 0) == 3)
            gb_row_file_note(c->file, c->file->line + 1, note);
    }
    /* Without a header, a further column may be a piece of a name that was split. */
    if (!c->file->has_header)
        columns->most_cells = left <= 1 ? GB_MAX(c->width, 3) : 3;
    if (left == 1 || !c->file->has_header)
        columns->weight = candidate;
}

static gb_status find_given(const chooser *c, const char *flag, const char *name, size_t *column,
                            gb_error *err)
{
    size_t found = GB_NO_COLUMN;
    if (!name)
        return GB_OK;
    if (gb_row_reader_find(c->rows, name, &found, err) != GB_OK)
        return column == &c->columns->weight && strcmp(name, "none") == 0
                   ? GB_OK
                   : gb_explain(err, "--%s", flag);
    if (is_taken(c, found))
        return gb_fail(err, GB_INVALID_ARGUMENT, "--%s: column %zu of %s is already in use", flag,
                       found + 1, gb_row_reader_name(c->rows));
    *column = found;
    return GB_OK;
}

static gb_status check_ends(const chooser *c, const gb_edge_choices *choices, gb_error *err)
{
    const size_t *ends = c->columns->ends;
    const char *file = gb_row_reader_name(c->rows);
    if (c->file->has_header && GB_MAX(ends[0], ends[1]) >= c->width)
        return gb_fail(err, GB_MALFORMED, "%s has too few columns; an edge needs two nodes", file);
    if (!choices->target && gb_names_alike(name_of(c, ends[1]), "weight"))
        return gb_row_fail_at(c->rows, c->file->line, ends[1], err,
                              "the header has weights where the second node should be");
    size_t mirrored = 0;
    while (mirrored < c->file->head_count && name_of(c, mirrored + 1).size > 0 &&
           gb_views_equal(gb_head_cell(&c->file->head[mirrored], 0), name_of(c, mirrored + 1)))
        mirrored++;
    /* pandas numbers both its rows and its columns, so a narrow list of its looks alike. */
    if (!choices->source && mirrored > (gb_view_equals(name_of(c, 1), "0") ? 3 : 1) &&
        mirrored == GB_MIN(c->file->head_count, c->width - 1))
        return gb_fail(err, GB_UNSUPPORTED,
                       "%s looks like an adjacency matrix; write a row for each edge instead",
                       file);
    return GB_OK;
}

gb_status gb_edge_columns_choose(gb_row_reader *rows, const gb_edge_choices *choices,
                                 gb_edge_columns *columns, gb_error *err)
{
    const chooser c = {rows, gb_row_reader_file(rows), gb_row_reader_column_count(rows), columns};
    *columns = (gb_edge_columns){{GB_NO_COLUMN, GB_NO_COLUMN}, GB_NO_COLUMN, SIZE_MAX};
    GB_TRY(find_given(&c, "source", choices->source, &columns->ends[0], err));
    GB_TRY(find_given(&c, "target", choices->target, &columns->ends[1], err));
    choose_ends(&c);
    GB_TRY(check_ends(&c, choices, err));
    GB_TRY(find_given(&c, "weight", choices->weight, &columns->weight, err));
    const bool chosen = choices->source || choices->target;
    if (!chosen && may_be_index(&c, columns->ends[0]))
        gb_row_file_note(c.file, c.file->line + 1,
                         "column 1 counts up from 0; if it only numbers the rows, pass --source 2 "
                         "--target 3");
    if (!choices->weight && (c.file->has_header || !chosen || c.width <= 3))
        choose_weight(&c);
    for (size_t i = 0; i < 2; i++) {
        const gb_profile *end = profile_of(&c, columns->ends[i]);
        columns->whole[i] = end->numbers == end->filled && end->fractions == 0;
    }
    if (!choices->ids && c.file->has_header)
        columns->kinds =
            gb_node_kinds_of(name_of(&c, columns->ends[0]), name_of(&c, columns->ends[1]));
    else if (!choices->ids && c.width > 3) /* ratings come with their time */
        columns->kinds = GB_KINDS_UNKNOWN;
    if (!choices->ids && c.file->is_bipartite)
        columns->kinds = GB_TWO_KINDS;
    if (columns->kinds == GB_KINDS_UNKNOWN && !(columns->whole[0] && columns->whole[1]))
        columns->kinds = GB_ONE_KIND; /* names that are words seldom meet by chance */
    return GB_OK;
}

void gb_edge_columns_write(const gb_edge_columns *columns, gb_node map)
{
    const gb_node own = gb_put_map(map, "edge_columns");
    gb_put_u64(own, "source", columns->ends[0]);
    gb_put_u64(own, "target", columns->ends[1]);
    gb_put_u64(own, "weight", columns->weight);
    gb_put_u64(own, "most_cells", columns->most_cells);
    gb_put_bool(own, "whole_source", columns->whole[0]);
    gb_put_bool(own, "whole_target", columns->whole[1]);
    gb_put_u64(own, "kinds", columns->kinds);
}

gb_status gb_edge_columns_read(gb_node map, gb_edge_columns *columns, gb_error *err)
{
    gb_reader in = gb_read(gb_field(map, "edge_columns"), err);
    columns->ends[0] = gb_need_u64(&in, "source", 0, UINT32_MAX);
    columns->ends[1] = gb_need_u64(&in, "target", 0, UINT32_MAX);
    columns->weight = gb_need_u64(&in, "weight", 0, SIZE_MAX);
    columns->most_cells = gb_need_u64(&in, "most_cells", 0, SIZE_MAX);
    columns->whole[0] = gb_need_bool(&in, "whole_source");
    columns->whole[1] = gb_need_bool(&in, "whole_target");
    columns->kinds = (gb_node_kinds)gb_need_u64(&in, "kinds", 0, GB_TWO_KINDS);
    return in.status;
}
