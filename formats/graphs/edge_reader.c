#include "formats/graphs/edge_reader.h"

#include "common/base/decimal.h"
#include "formats/tabular/row_cells.h"
#include "formats/text/unicode.h"

#include <endian.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

/* Names are looked up many at a time, since their cache misses then overlap. */
enum { BATCH_EDGES = 256, BATCH_BYTES = 64 << 10, SHORT_NAME_BYTES = 16 };

struct gb_edge_reader {
    gb_row_reader *rows;
    gb_edge_choices choices;
    gb_node_names *nodes;
    bool needs_edge, file_ended, ended;

    /* Of the file at hand. */
    gb_edge_columns columns;
    gb_columns used;
    const char **roles;
    char *prefixes[2]; /* that keep ids apart; NULL if they are shared */

    gb_unicode_buffer normalized;
    char *text; /* of the names in the batch */
    size_t text_size, text_capacity;
    gb_view names[2 * BATCH_EDGES];
    uint64_t spellings[2 * BATCH_EDGES], lines[BATCH_EDGES];
    gb_edge edges[BATCH_EDGES];
};

static const char *const end_names[] = {"source", "target"};

static void release_file(gb_edge_reader *reader)
{
    gb_columns_clear(&reader->used);
    gb_free(&reader->roles);
    gb_free(&reader->prefixes[0]);
    gb_free(&reader->prefixes[1]);
}

static void give_role(gb_edge_reader *reader, size_t column, gb_column_role role, const char *name)
{
    if (column < reader->used.count) {
        reader->used.items[column].role = role;
        reader->roles[column] = name;
    }
}

static void use_columns(gb_edge_reader *reader)
{
    release_file(reader);
    const size_t count = gb_row_reader_column_count(reader->rows);
    reader->used = (gb_columns){gb_alloc(count, sizeof(gb_column)), count, count};
    reader->roles = gb_alloc(count, sizeof *reader->roles);
    for (size_t i = 0; i < count; i++) {
        reader->used.items[i].name = gb_strdup(gb_row_reader_column(reader->rows, i)->name);
        reader->roles[i] = "ignored";
    }
    give_role(reader, reader->columns.weight, GB_COLUMN_NUMERIC, "weight");
    for (size_t i = 0; i < 2; i++) {
        const size_t column = reader->columns.ends[i];
        give_role(reader, column, GB_COLUMN_CATEGORICAL, end_names[i]);
        if (!reader->choices.ids || strcmp(reader->choices.ids, "apart") != 0)
            continue;
        const bool named = column < count && gb_row_reader_column(reader->rows, column)->named;
        reader->prefixes[i] =
            gb_format("%s:", named ? reader->used.items[column].name : end_names[i]);
        for (char *at = reader->prefixes[i]; *at; at++)
            *at = (char)((unsigned char)*at <= ' ' ? '_' : *at);
    }
    gb_row_reader_use(reader->rows, &reader->used);
}

/* Parts of one table must agree, though a small one shows less of what its columns hold. */
static gb_status next_file(gb_edge_reader *reader, gb_error *err)
{
    bool same = false;
    GB_TRY(gb_row_reader_next_file(reader->rows, &same, err));
    reader->ended = !same;
    reader->file_ended = false;
    if (reader->ended)
        return GB_OK;
    same = gb_row_reader_column_count(reader->rows) == reader->used.count;
    for (size_t i = 0; same && i < reader->used.count; i++)
        same = strcmp(gb_row_reader_column(reader->rows, i)->name, reader->used.items[i].name) == 0;
    const gb_edge_columns before = reader->columns;
    if (!same || !(gb_row_reader_has_header(reader->rows) ||
                   gb_input_source(gb_row_reader_file(reader->rows)->input)->is_part))
        GB_TRY(gb_edge_columns_choose(reader->rows, &reader->choices, &reader->columns, err));
    if (same)
        reader->columns.kinds = before.kinds;
    use_columns(reader);
    return GB_OK;
}

static gb_status fail_without_edges(const gb_edge_reader *reader, gb_error *err)
{
    return gb_fail(err, GB_MALFORMED, "%s has no edges", gb_row_reader_name(reader->rows));
}

gb_status gb_edge_reader_open(gb_row_source source, const gb_edge_choices *choices,
                              gb_node_names *nodes, gb_edge_reader **reader, gb_error *err)
{
    GB_AUTO(gb_edge_reader_destroy) gb_edge_reader *fresh = gb_alloc(1, sizeof *fresh);
    fresh->choices = *choices;
    fresh->nodes = nodes;
    fresh->needs_edge = !source.may_be_empty && source.part.size == 0;
    source.shape = GB_LIST_ROWS;
    source.usual_names = gb_edge_names_are_usual;
    source.may_be_empty = true;
    GB_TRY(gb_row_reader_open(&source, &fresh->rows, err));
    GB_TRY(gb_node_names_reserve(nodes, 1, err));
    fresh->ended = gb_row_reader_file(fresh->rows)->is_empty;
    if (fresh->ended && fresh->needs_edge)
        return fail_without_edges(fresh, err);
    if (source.part.size > 0)
        GB_TRY(gb_edge_columns_read(source.part.layout, &fresh->columns, err));
    else if (!fresh->ended)
        GB_TRY(gb_edge_columns_choose(fresh->rows, choices, &fresh->columns, err));
    use_columns(fresh);
    *reader = GB_MOVE(fresh);
    return GB_OK;
}

void gb_edge_reader_destroy(gb_edge_reader **readerp)
{
    gb_edge_reader *reader = *readerp;
    if (!reader)
        return;
    gb_row_reader_destroy(&reader->rows);
    release_file(reader);
    gb_unicode_buffer_release(&reader->normalized);
    free(reader->text);
    gb_free(readerp);
}

static gb_status fail_without_node(gb_edge_reader *reader, const gb_row *row, size_t column,
                                   gb_error *err)
{
    const char *separator = gb_row_reader_file(reader->rows)->separator;
    if (row->data && column < row->count && row->data[column].type == GB_DATUM_LIST)
        return gb_row_fail(reader->rows, column, err,
                           "a node can't be a list; write a row for each edge");
    return gb_row_fail(reader->rows, column, err, "a node is missing%s%s",
                       separator ? "; an edge is two names, separated by " : "",
                       separator ? separator : "");
}

/* Whether a padded name is ASCII without white space. */
static bool is_plain(gb_view name)
{
    const uint64_t each = 0x0101010101010101;
    for (size_t at = 0;; at += sizeof each) {
        uint64_t bytes;
        memcpy(&bytes, name.data + at, sizeof bytes);
        bytes = le64toh(bytes);
        const uint64_t odd =
            ((bytes - '!' * each) | bytes) & 0x80 * each; /* right up to the first */
        if (odd || at + sizeof bytes >= name.size)
            return !odd || at + (size_t)__builtin_ctzll(odd) / 8 >= name.size;
    }
}

/* Appends the name to the batch's text. The vector formats end a name at white space. */
static gb_status read_node(gb_edge_reader *reader, const gb_row *row, size_t slot, gb_error *err)
{
    const size_t end = slot % 2, column = reader->columns.ends[end];
    gb_view name = {0};
    if (column < row->count)
        name = row->cells ? row->cells[column] : gb_row_text(reader->rows, column);
    if (reader->columns.whole[end] && name.size > 2 &&
        (name.data[name.size - 1] == '0' || name.data[name.size - 3] == '+') && name.data[0] < 'A')
        name = gb_row_category(reader->rows, column);
    const bool plain = name.size > 0 && is_plain(name);
    if (reader->choices.ignore_case)
        name = gb_unicode_fold(name, &reader->normalized);
    else if (!plain)
        name = gb_unicode_normalize(name, &reader->normalized);
    if (name.size == 0)
        return fail_without_node(reader, row, column, err);

    const size_t prefix = reader->prefixes[end] ? strlen(reader->prefixes[end]) : 0;
    const size_t size = prefix + name.size;
    if (reader->text_size + size + GB_INPUT_PADDING > reader->text_capacity) {
        reader->text_capacity = reader->text_size + size + GB_INPUT_PADDING + BATCH_BYTES;
        reader->text = gb_resize(reader->text, reader->text_capacity, 1);
    }
    char *out = reader->text + reader->text_size;
    if (prefix > 0)
        out = mempcpy(out, reader->prefixes[end], prefix);
    if (name.size <= SHORT_NAME_BYTES) /* both are padded, and a fixed size needs no call */
        memcpy(out, name.data, SHORT_NAME_BYTES);
    else
        memcpy(out, name.data, name.size);
    bool spaced = false;
    for (size_t i = 0; !plain && i < name.size; i++) {
        const bool space = (unsigned char)name.data[i] <= ' ';
        out[i] = (char)(space ? '_' : name.data[i]);
        spaced |= space;
    }
    reader->spellings[slot] = spaced ? XXH3_64bits(name.data, name.size) | 1 : 0;
    reader->names[slot].size = size;
    reader->text_size += size;
    return GB_OK;
}

/* NetworkX writes an edge's attributes as a dictionary: a b {'weight': 3, 'kind': 'x'}. */
static gb_status read_attributes(gb_row_reader *rows, const gb_row *row, double *weight,
                                 gb_error *err)
{
    static const char key[] = "'weight':";
    for (size_t i = 2; i < row->count; i++) {
        gb_view cell = row->cells[i];
        const char *at = memmem(cell.data, cell.size, key, strlen(key));
        if (!at)
            continue;
        at += strlen(key);
        if (at == cell.data + cell.size && i + 1 < row->count)
            at = (cell = row->cells[++i]).data;
        const char *call = memchr(at, '(', strcspn(at, ",}\r\n")); /* np.float64(0.5) */
        const char *number = call ? call + 1 : at;
        char *end = NULL;
        *weight = gb_decimal_parse(number, &end);
        if (end == number || end > cell.data + cell.size)
            return gb_row_fail(rows, i, err, "the weight is not a number");
    }
    return GB_OK;
}

static gb_status read_number(gb_row_reader *rows, size_t column, gb_datum cell, double *weight,
                             gb_error *err)
{
    const gb_cell_kind kind = gb_datum_read(cell, gb_row_reader_file(rows)->notation, weight);
    if (kind == GB_CELL_NUMBER && isfinite(*weight))
        return GB_OK;
    const gb_view text = gb_row_text(rows, column);
    const char *fault =
        kind == GB_CELL_AMBIGUOUS ? "could have a decimal mark or a thousands separator; pass "
                                    "--decimal point or --decimal comma"
        : kind == GB_CELL_MISSING ? "is missing; to count it as 1, pass the word to --missing"
        : kind == GB_CELL_TEXT && column == 2 && !gb_row_reader_has_header(rows)
            ? "is not a number; if the rows are triples of head, relation and tail, pass --target "
              "3; "
              "if the first two columns are the nodes, pass --weight none"
            : "is not a finite number; if the column holds no weights, pass --weight none";
    return gb_row_fail(rows, column, err, "the weight '%.*s' %s", (int)GB_MIN(text.size, 40),
                       text.data, fault);
}

static gb_status read_weight(gb_edge_reader *reader, const gb_row *row, double *weight,
                             gb_error *err)
{
    gb_row_reader *rows = reader->rows;
    const size_t column = reader->columns.weight, most = reader->columns.most_cells;
    gb_datum cell = column < row->count ? gb_row_datum(rows, column) : (gb_datum){0};
    if ((cell.type == GB_DATUM_TEXT && cell.text.size == 0) ||
        (cell.type == GB_DATUM_REAL && isnan(cell.real)) ||
        (cell.type == GB_DATUM_TEXT && gb_read_is_missing(gb_row_reader_file(rows)->options, cell)))
        cell.type = GB_DATUM_MISSING;
    *weight = 1;
    if (row->cells && cell.type == GB_DATUM_TEXT && cell.text.data[0] == '{')
        GB_TRY(read_attributes(rows, row, weight, err));
    else if (row->count > most)
        return gb_row_fail(
            rows, most, err,
            "the row has %zu cells, and %zu is the most; quote names that hold the "
            "separator, or choose columns with --target and --weight 3 or --weight none",
            row->count, most);
    else if (cell.type != GB_DATUM_MISSING)
        GB_TRY(read_number(rows, column, cell, weight, err));
    if (!(*weight >= 0 && *weight <= FLT_MAX))
        return gb_row_fail(rows, column, err, "the weight %g is %s", *weight,
                           *weight < 0 ? "negative; to leave weights out, pass --weight none"
                                       : "too large");
    return GB_OK;
}

static gb_status read_edge(gb_edge_reader *reader, size_t index, gb_error *err)
{
    gb_row row;
    GB_TRY(gb_row_reader_next(reader->rows, &row, err));
    reader->file_ended = row.ended;
    if (row.ended)
        return GB_OK;
    reader->lines[index] = gb_row_reader_file(reader->rows)->line;
    GB_TRY(read_node(reader, &row, 2 * index, err));
    GB_TRY(read_node(reader, &row, 2 * index + 1, err));
    return read_weight(reader, &row, &reader->edges[index].weight, err);
}

/* Users and films are often both numbered from 1. */
/* `slot` is in the batch, or SIZE_MAX. */
static gb_status doubt_shared_id(gb_edge_reader *reader, size_t slot, const char *id, gb_error *err)
{
    const size_t *ends = reader->columns.ends;
    const bool named = gb_row_reader_has_header(reader->rows);
    const char *source = reader->used.items[ends[0]].name,
               *target = reader->used.items[ends[1]].name;
    if (reader->columns.kinds == GB_TWO_KINDS) {
        gb_error why;
        gb_error_set(&why, GB_MALFORMED,
                     "'%.30s' is both a %.30s and a %.30s; pass --ids apart if those are two "
                     "nodes, or --ids shared if they are one",
                     id, named ? source : "row", named ? target : "column of the matrix");
        return slot == SIZE_MAX ? (*err = why).code
                                : gb_row_fail_at(reader->rows, reader->lines[slot / 2],
                                                 ends[slot % 2], err, "%s", why.text);
    }
    gb_row_note(reader->rows,
                "An id such as '%.30s' is one node in both %s'%.30s' and '%.30s'; if they number "
                "different things, such as users and films, pass --ids apart",
                id, named ? "" : "columns ", source, target);
    reader->columns.kinds = GB_ONE_KIND;
    return GB_OK;
}

gb_status gb_edge_reader_doubt_shared(gb_edge_reader *reader, const char *id, gb_error *err)
{
    return reader->columns.kinds == GB_ONE_KIND ? GB_OK
                                                : doubt_shared_id(reader, SIZE_MAX, id, err);
}

static gb_status number_nodes(gb_edge_reader *reader, size_t count, gb_error *err)
{
    gb_node_names *nodes = reader->nodes;
    char *at = reader->text;
    for (size_t slot = 0; slot < 2 * count; at += reader->names[slot++].size)
        reader->names[slot].data = at;
    memset(at, 0, GB_INPUT_PADDING);
    uint32_t ids[2 * BATCH_EDGES], known = gb_vocabulary_size(nodes->names);
    GB_TRY(gb_node_names_reserve(nodes, 2 * count, err));
    GB_TRY(gb_vocabulary_add(nodes->names, reader->names, 2 * count, ids, err));
    for (size_t slot = 0; slot < 2 * count; slot++) {
        const uint32_t id = ids[slot];
        if (id == known) {
            nodes->spellings[known++] = reader->spellings[slot];
            nodes->ends[id] = 0;
        }
        if (nodes->spellings[id] != reader->spellings[slot])
            return gb_row_fail_at(reader->rows, reader->lines[slot / 2],
                                  reader->columns.ends[slot % 2], err,
                                  "'%.60s' and an earlier node would be written alike, since a "
                                  "model's names have '_' for white space; rename one",
                                  gb_vocabulary_word(nodes->names, id));
        if (reader->columns.kinds != GB_ONE_KIND && (nodes->ends[id] |= 1U << slot % 2) == 3)
            GB_TRY(doubt_shared_id(reader, slot, gb_vocabulary_word(nodes->names, id), err));
        *(slot % 2 ? &reader->edges[slot / 2].target : &reader->edges[slot / 2].source) = id;
    }
    return GB_OK;
}

gb_status gb_edge_reader_next(gb_edge_reader *reader, const gb_edge **edges, size_t *count,
                              gb_error *err)
{
    *edges = reader->edges;
    *count = reader->text_size = 0;
    while (!reader->ended && *count < BATCH_EDGES && reader->text_size < BATCH_BYTES &&
           !(reader->file_ended && *count > 0)) {
        const size_t text_size = reader->text_size;
        if (reader->file_ended) {
            GB_TRY(next_file(reader, err));
        } else if (read_edge(reader, *count, err) == GB_OK) {
            *count += !reader->file_ended;
        } else {
            reader->text_size = text_size;
            GB_TRY(gb_row_skip(reader->rows, err));
        }
    }
    if (*count == 0)
        return reader->needs_edge ? fail_without_edges(reader, err) : GB_OK;
    reader->needs_edge = false;
    return number_nodes(reader, *count, err);
}

const gb_row_reader *gb_edge_reader_rows(const gb_edge_reader *reader)
{
    return reader->rows;
}

const char *const *gb_edge_reader_roles(const gb_edge_reader *reader)
{
    return reader->roles;
}

bool gb_edge_reader_layout(const gb_edge_reader *reader, gb_node map)
{
    gb_edge_columns_write(&reader->columns, map);
    return gb_row_reader_layout(reader->rows, map);
}
