#include "trainers/click/remember.h"

#include "common/system/json.h"
#include "trainers/click/key_sorter.h"
#include "trainers/click/remember_part.h"
#include "trainers/click/trainer.h"

#include <stdio.h>
#include <xxhash.h>

/* These hold unless the user names the columns. */
enum { MOST_COLUMNS = 8, MOST_CELLS = 30000000 };

/* Among the job's files. Each tensor has one too, under its own name. */
static const char described_name[] = "history";

static bool is_declined(const training *run)
{
    const gb_strings lists = ((const click_run_options *)run->options)->remembered;
    return lists.count == 1 && strcmp(lists.items[0], "none") == 0;
}

static gb_status add_named(gb_history *history, const gb_columns *columns, const char *name,
                           gb_error *err)
{
    const size_t column = gb_columns_find(columns, name);
    if (column == columns->count)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--remember: the input has no column '%.60s'",
                       name);
    if (!(columns->items[column].role & GB_COLUMN_CATEGORICAL))
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--remember: column '%.60s' is not read as categories", name);
    if (gb_history_place(history, column) < history->count)
        return GB_OK;
    if (history->count == GB_HISTORY_MOST_COLUMNS)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "--remember takes at most %d columns",
                       GB_HISTORY_MOST_COLUMNS);
    history->columns[history->count++] = column;
    return GB_OK;
}

static gb_status add_all_named(const training *run, const gb_columns *columns, gb_history *history,
                               gb_error *err)
{
    const gb_strings lists = ((const click_run_options *)run->options)->remembered;
    for (size_t i = 0; i < lists.count && !is_declined(run); i++) {
        GB_AUTO(gb_free) char *copy = gb_strdup(lists.items[i]);
        const bool is_one_name = gb_columns_find(columns, copy) < columns->count;
        for (char *rest = copy, *name; (name = strsep(&rest, is_one_name ? "" : ","));)
            GB_TRY(add_named(history, columns, name, err));
        history->given = true;
    }
    return GB_OK;
}

gb_status click_remember_check(const training *run, const gb_columns *columns, gb_error *err)
{
    return add_all_named(run, columns, &(gb_history){0}, err);
}

typedef struct {
    training *run;
    const gb_columns *columns;
    uint64_t rows; /* of the input */
    gb_history earlier, history;
    bool is_unfit[GB_HISTORY_MOST_COLUMNS];
    size_t width,
        places[GB_HISTORY_MOST_COLUMNS]; /* of the parts' rows; where these have each column */
    gb_msg *results;
    gb_key_sorter *sorter; /* by the rows' hashes, which brings equal ones together */
} remembering;

static void end_remembering(remembering *r)
{
    gb_history_clear(&r->earlier);
    gb_history_clear(&r->history);
    gb_msg_destroy(&r->results);
    gb_key_sorter_destroy(&r->sorter);
}

static void give_up(remembering *r)
{
    if (r->earlier.count > 0)
        training_note(r->run, "The model has grown too large to remember its rows for 'gradbus "
                              "recommend'; to have it do so, pass --remember");
    gb_history_clear(&r->history);
}

static gb_status choose_columns(remembering *r, gb_error *err)
{
    gb_history *history = &r->history;
    GB_TRY(add_all_named(r->run, r->columns, history, err));
    if (history->given)
        return GB_OK;
    if (r->run->init_from) {
        history->count = r->earlier.count;
        history->given = r->earlier.given;
        memcpy(history->columns, r->earlier.columns, sizeof history->columns);
    }
    for (size_t i = 0;
         !r->run->init_from && i < r->columns->count && history->count <= MOST_COLUMNS; i++)
        if (r->columns->items[i].role & GB_COLUMN_CATEGORICAL)
            history->columns[history->count++] = i;
    if (!history->given && (history->count < 2 || history->count > MOST_COLUMNS ||
                            (r->earlier.rows + r->rows) * history->count > MOST_CELLS))
        give_up(r);
    return GB_OK;
}

static gb_status run_stage(remembering *r, job_input *input, const gb_click_schema *schema,
                           gb_error *err)
{
    r->results = gb_msg_new();
    const gb_node settings = gb_put_map(gb_root(r->results), "settings");
    const gb_node columns = gb_put_list(settings, "remembered");
    for (; r->width < r->history.count; r->width++)
        gb_put_u64(columns, NULL, r->history.columns[r->width]);
    gb_put_bool(settings, "given", r->history.given);
    gb_click_schema_write(schema, settings);
    const gb_row_source like = {.columns = r->columns, .needs_label = true};
    return job_input_spread(input, input_cutter_of_rows(&like), CLICK_REMEMBER_STAGE, settings,
                            gb_put_list(gb_root(r->results), "parts"), err);
}

static gb_node parts_of(const remembering *r)
{
    return gb_field(gb_root(r->results), "parts");
}

static gb_status merge_values(remembering *r, size_t part, gb_error *err)
{
    const gb_node list = gb_field(gb_item(parts_of(r), part), "columns");
    job_read read = {job_file_numbered(CLICK_PART_VALUES, part)};
    for (size_t place = 0; place < r->width; place++, read.offset += read.size) {
        gb_reader in = gb_read(gb_item(list, place), err);
        const size_t count = gb_need_u64(&in, "values", 0, INT32_MAX);
        const size_t bytes = gb_need_u64(&in, "bytes", 0, INT64_MAX);
        const gb_datum_type type = gb_need_u64(&in, "type", 0, GB_DATUM_BOOLEAN);
        r->is_unfit[place] |=
            gb_need_bool(&in, "is_unfit") || gb_history_is_too_large(&r->history, place);
        GB_TRY(in.status);
        read.size = 2 * count * sizeof(uint64_t) + bytes;
        if (r->is_unfit[place] || count == 0)
            continue;
        GB_AUTO(gb_free) uint64_t *keys = NULL;
        GB_TRY(gb_features_resize((void *)&keys, read.size, 1, err));
        read.data = keys;
        GB_TRY(job_files_read(r->run->files, &read, 1, err));
        const gb_stored_values stored = {keys, keys + count, count, (char *)(keys + 2 * count),
                                         0,    bytes,        type};
        GB_TRY(gb_value_list_add_stored(&r->history.values[place], stored, err));
    }
    return GB_OK;
}

/* The earlier values come first, so they keep their numbers. */
static gb_status inherit_values(remembering *r, gb_error *err)
{
    for (size_t place = 0; place < r->history.count; place++) {
        const size_t old = gb_history_place(&r->earlier, r->history.columns[place]);
        if (old == r->earlier.count) {
            if (r->run->init_from)
                training_note(r->run,
                              "The model did not remember '%.60s', so it will have only the values "
                              "of these rows",
                              r->columns->items[r->history.columns[place]].name);
            continue;
        }
        const gb_value_list *own = &r->earlier.values[old];
        const gb_stored_values stored = {own->keys.keys, own->ends, own->keys.count, own->text, 0,
                                         own->bytes,     own->type};
        GB_TRY(gb_value_list_add_stored(&r->history.values[place], stored, err));
    }
    return GB_OK;
}

/* As times and free text, which nobody asks for, and which would make every row a different one. */
static bool hardly_recurs(const remembering *r, size_t place)
{
    enum { LEAST_ROWS = 100 };
    const bool may_be_quantity =
        r->columns->items[r->history.columns[place]].role == GB_COLUMN_BOTH;
    return !r->history.given && !r->run->init_from && r->rows >= LEAST_ROWS &&
           (double)r->history.values[place].keys.count >
               (may_be_quantity ? 0.5 : 0.9) * (double)r->rows;
}

static gb_status drop_columns(remembering *r, gb_error *err)
{
    gb_history *history = &r->history;
    size_t kept = 0;
    for (size_t place = 0; place < r->width; place++) {
        r->is_unfit[place] |= gb_history_is_too_large(history, place);
        if (r->is_unfit[place] && history->given)
            return gb_fail(err, GB_INVALID_ARGUMENT, "--remember: column '%.60s' holds lists",
                           r->columns->items[history->columns[place]].name);
        kept += !r->is_unfit[place];
    }
    for (size_t place = r->width; place-- > 0 && kept > 2;) {
        if (!r->is_unfit[place] && hardly_recurs(r, place)) {
            r->is_unfit[place] = true;
            kept--;
        }
    }
    if (!history->given && (kept < 2 || (r->run->init_from && kept < r->width))) {
        give_up(r);
        return GB_OK;
    }
    history->count = 0;
    for (size_t place = 0; place < r->width; place++) {
        if (r->is_unfit[place]) {
            gb_value_list_clear(&history->values[place]);
            continue;
        }
        r->places[history->count] = place;
        history->columns[history->count] = history->columns[place];
        history->values[history->count++] = history->values[place];
    }
    return GB_OK;
}

static gb_status sort_row(const remembering *r, const uint32_t *row, gb_error *err)
{
    const size_t bytes = r->history.count * sizeof *row;
    float *room;
    GB_TRY(gb_key_sorter_add(r->sorter, XXH3_64bits(row, bytes), &room, err));
    memcpy(room, row, bytes);
    return GB_OK;
}

static gb_status sort_earlier_row(void *context, const uint32_t *earlier, gb_error *err)
{
    const remembering *r = context;
    uint32_t row[GB_HISTORY_MOST_COLUMNS];
    for (size_t place = 0; place < r->history.count; place++) {
        const size_t old = gb_history_place(&r->earlier, r->history.columns[place]);
        row[place] = old < r->earlier.count ? earlier[old] : GB_NO_KEY;
    }
    return sort_row(r, row, err);
}

static gb_status sort_part(const remembering *r, size_t part, gb_error *err)
{
    enum { PAGE_ROWS = 1 << 15 };
    gb_reader in = gb_read(gb_item(parts_of(r), part), err);
    const uint64_t rows = gb_need_u64(&in, "rows", 0, INT64_MAX);
    GB_TRY(in.status);
    const size_t row_bytes = r->width * sizeof(uint64_t);
    GB_AUTO(gb_free) uint64_t *page = gb_alloc(PAGE_ROWS, row_bytes);
    for (uint64_t first = 0; first < rows; first += PAGE_ROWS) {
        const size_t count = GB_MIN(PAGE_ROWS, rows - first);
        const job_read read = {job_file_numbered(CLICK_PART_ROWS, part), first * row_bytes,
                               count * row_bytes, page};
        if (!training_update(r->run, "Remembering the rows"))
            return gb_fail(err, GB_INTERRUPTED, "interrupted");
        GB_TRY(job_files_read(r->run->files, &read, 1, err));
        for (const uint64_t *keys = page; keys < page + count * r->width; keys += r->width) {
            uint32_t row[GB_HISTORY_MOST_COLUMNS];
            for (size_t place = 0; place < r->history.count; place++)
                row[place] =
                    gb_key_set_find(&r->history.values[place].keys, keys[r->places[place]]);
            GB_TRY(sort_row(r, row, err));
        }
    }
    return GB_OK;
}

static gb_status write_rows(remembering *r, job_writer *writer, gb_error *err)
{
    enum { SORTING_BYTES = 12 << 20 };
    const char *folder = r->run->scratch ? r->run->scratch : gb_lasting_temporary_directory();
    r->sorter = gb_key_sorter_new(folder, r->history.count, SORTING_BYTES);
    GB_TRY(gb_history_scan(&r->earlier, sort_earlier_row, r, err));
    for (size_t part = 0; part < gb_length(parts_of(r)); part++)
        GB_TRY(sort_part(r, part, err));
    const gb_keyed_row *row;
    for (int64_t last = 0;; last = row->key) {
        GB_TRY(gb_key_sorter_next(r->sorter, &row, err));
        if (!row)
            return GB_OK;
        if (r->history.rows > 0 && row->key == last)
            continue;
        r->history.rows++;
        GB_TRY(job_writer_add(writer, row->floats, r->history.count * sizeof(uint32_t), err));
    }
}

static gb_status write_lists(const gb_history *history, job_writer *const *writers, gb_error *err)
{
    for (const gb_value_list *own = history->values; own < history->values + history->count;
         own++) {
        if (own->keys.count == 0)
            continue;
        const uint64_t start = job_writer_size(writers[GB_VALUE_TEXT]);
        for (size_t i = 0; i < own->keys.count; i++)
            GB_TRY(job_writer_add(writers[GB_VALUE_ENDS], &(uint64_t){start + own->ends[i]},
                                  sizeof start, err));
        GB_TRY(job_writer_add(writers[GB_VALUE_KEYS], own->keys.keys,
                              own->keys.count * sizeof start, err));
        GB_TRY(job_writer_add(writers[GB_VALUE_TEXT], own->text, own->bytes, err));
    }
    return GB_OK;
}

typedef struct {
    job_writer *items[GB_HISTORY_TENSORS];
} tensor_writers;

static void destroy_writers(tensor_writers *writers)
{
    for (size_t i = 0; i < GB_HISTORY_TENSORS; i++)
        job_writer_destroy(&writers->items[i]);
}

static gb_status write_tensors(remembering *r, gb_error *err)
{
    GB_AUTO(destroy_writers) tensor_writers writers = {0};
    for (size_t i = 0; i < GB_HISTORY_TENSORS; i++)
        GB_TRY(job_writer_open(r->run->files, gb_history_tensor_names[i], &writers.items[i], err));
    GB_TRY(write_lists(&r->history, writers.items, err));
    GB_TRY(write_rows(r, writers.items[GB_SEEN_ROWS], err));
    for (size_t i = 0; i < GB_HISTORY_TENSORS; i++)
        GB_TRY(job_writer_commit(writers.items[i], err));
    return GB_OK;
}

static void tell(const remembering *r)
{
    GB_AUTO(gb_free) char *names = gb_strdup("");
    for (size_t place = 0; place < r->history.count; place++) {
        GB_AUTO(gb_free) char *start = names;
        names = gb_format("%s%s'%.60s'", start,
                          place == 0                     ? ""
                          : place + 1 < r->history.count ? ", "
                                                         : " and ",
                          r->columns->items[r->history.columns[place]].name);
    }
    training_note(
        r->run,
        "For 'gradbus recommend', the model will hold the values of %s, and which go together%s",
        names, r->history.given ? "" : "; --remember none leaves them out");
}

static gb_status gather(remembering *r, job_input *input, const gb_click_schema *schema,
                        gb_error *err)
{
    if (r->run->init_from)
        GB_TRY(gb_click_history_read(r->run->init_from, r->columns, &r->earlier, err));
    GB_TRY(choose_columns(r, err));
    if (r->history.count == 0)
        return GB_OK;
    GB_TRY(run_stage(r, input, schema, err));
    GB_TRY(inherit_values(r, err));
    for (size_t part = 0; part < gb_length(parts_of(r)); part++)
        GB_TRY(merge_values(r, part, err));
    GB_TRY(drop_columns(r, err));
    if (r->history.count > 0) {
        GB_TRY(write_tensors(r, err));
        tell(r);
    }
    job_files_remove(r->run->files, CLICK_PART_VALUES);
    job_files_remove(r->run->files, CLICK_PART_ROWS);
    return GB_OK;
}

gb_status click_remember(training *run, job_input *input, const gb_click_schema *schema,
                         uint64_t rows, gb_error *err)
{
    const click_run_options *own = run->options;
    GB_AUTO(end_remembering) remembering r = {run, &schema->columns, rows};
    if (own->default_dim > 0 && !is_declined(run))
        GB_TRY(gather(&r, input, schema, err));
    GB_AUTO_MSG *described = gb_msg_new();
    gb_click_history_describe(&r.history, r.columns, gb_root(described));
    return job_files_put_msg(run->files, described_name, described, err);
}

gb_status click_history_header(job_files *files, gb_node metadata, gb_tensor *tensors,
                               gb_error *err)
{
    GB_AUTO_MSG *described = NULL;
    GB_TRY(job_files_get_msg(files, described_name, &described, err));
    if (gb_length(gb_field(gb_root(described), "columns")) == 0)
        return GB_OK;
    GB_AUTO(gb_free) char *text = gb_json_text(gb_root(described));
    gb_put_str(metadata, "history", text);
    return gb_history_tensors(gb_root(described), tensors, err);
}

gb_status click_history_write(job_files *files, const gb_tensor *tensor, gb_output *output,
                              gb_error *err)
{
    enum { BLOCK_BYTES = 1 << 20 };
    GB_AUTO(gb_free) char *block = gb_resize(NULL, BLOCK_BYTES, 1);
    job_read read = {.data = block};
    snprintf(read.name.text, sizeof read.name.text, "%s", tensor->name);
    for (const uint64_t size = gb_tensor_bytes(tensor); read.offset < size;
         read.offset += read.size) {
        read.size = GB_MIN(size - read.offset, BLOCK_BYTES);
        GB_TRY(job_files_read(files, &read, 1, err));
        gb_output_write(output, block, read.size);
    }
    return GB_OK;
}
