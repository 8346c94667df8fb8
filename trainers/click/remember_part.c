#include "trainers/click/remember_part.h"

#include "protocol/reader.h"
#include "trainers/click/history.h"
#include "trainers/input_part.h"

#include <xxhash.h>

static gb_status write_values(const stage_task *given, const gb_history *history,
                              const bool *is_unfit, gb_error *err)
{
    GB_AUTO(job_writer_destroy) job_writer *writer = NULL;
    GB_TRY(job_writer_open(given->files, job_file_numbered(CLICK_PART_VALUES, given->number).text,
                           &writer, err));
    const gb_node list = gb_put_list(given->result, "columns");
    for (size_t place = 0; place < history->count; place++) {
        const gb_value_list *values = &history->values[place];
        const size_t count = is_unfit[place] ? 0 : values->keys.count;
        const gb_node item = gb_put_map(list, NULL);
        gb_put_bool(item, "is_unfit", is_unfit[place]);
        gb_put_u64(item, "values", count);
        gb_put_u64(item, "bytes", count ? values->bytes : 0);
        gb_put_u64(item, "type", values->type);
        if (count == 0)
            continue;
        GB_TRY(job_writer_add(writer, values->keys.keys, count * sizeof(uint64_t), err));
        GB_TRY(job_writer_add(writer, values->ends, count * sizeof(uint64_t), err));
        GB_TRY(job_writer_add(writer, values->text, values->bytes, err));
    }
    return job_writer_commit(writer, err);
}

/* A missing cell, and one of an unfit column, gets a key that is no value's. */
static gb_status take_row(gb_click_log *log, gb_history *history, bool *is_unfit, uint64_t *keys,
                          gb_error *err)
{
    for (size_t place = 0; place < history->count; place++) {
        keys[place] = GB_BIAS_KEY;
        if (is_unfit[place])
            continue;
        const gb_click_cell cell = gb_click_log_cell(log, history->columns[place]);
        if (cell.text.size > 0) {
            keys[place] = cell.key;
            GB_TRY(gb_value_list_add(&history->values[place], cell, err));
        }
        is_unfit[place] = cell.type == GB_DATUM_LIST || gb_history_is_too_large(history, place);
    }
    return GB_OK;
}

static gb_status read_part(const stage_task *given, gb_click_log *log, gb_history *history,
                           gb_error *err)
{
    enum { RECENT_ROWS = 1 << 16 }; /* a log of few values repeats its rows */
    GB_AUTO(gb_free) uint64_t *recent = gb_alloc(RECENT_ROWS, sizeof *recent);
    GB_AUTO(job_writer_destroy) job_writer *writer = NULL;
    GB_TRY(job_writer_open(given->files, job_file_numbered(CLICK_PART_ROWS, given->number).text,
                           &writer, err));
    bool is_unfit[GB_HISTORY_MOST_COLUMNS] = {0};
    uint64_t keys[GB_HISTORY_MOST_COLUMNS], rows = 0;
    for (gb_example example;;) {
        GB_TRY(gb_click_log_next(log, &example, err));
        if (!example.keys)
            break;
        GB_TRY(take_row(log, history, is_unfit, keys, err));
        const uint64_t hash = XXH3_64bits(keys, history->count * sizeof *keys);
        if (recent[hash % RECENT_ROWS] == hash)
            continue;
        recent[hash % RECENT_ROWS] = hash;
        rows++;
        GB_TRY(job_writer_add(writer, keys, history->count * sizeof *keys, err));
    }
    gb_put_u64(given->result, "rows", rows);
    GB_TRY(job_writer_commit(writer, err));
    return write_values(given, history, is_unfit, err);
}

gb_status click_remember_stage(const stage_task *given, gb_error *err)
{
    GB_AUTO(gb_click_schema_clear) gb_click_schema schema = {0};
    GB_AUTO(gb_history_clear) gb_history history = {0};
    GB_TRY(gb_click_schema_read(given->settings, &schema, err));
    gb_reader in = gb_read(given->settings, err);
    const gb_array columns = gb_need_array(&in, "remembered", GB_UINT64);
    history.given = gb_need_bool(&in, "given");
    GB_TRY(in.status);
    for (; history.count < columns.count; history.count++) {
        const uint64_t column = ((const uint64_t *)columns.data)[history.count];
        if (history.count == GB_HISTORY_MOST_COLUMNS || column >= schema.columns.count)
            return gb_fail(err, GB_MALFORMED, "the columns to remember are not the job's");
        history.columns[history.count] = column;
    }
    GB_AUTO(input_part_close) input_part part = {0};
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    GB_TRY(input_part_open(given, &part, err));
    part.rows.needs_label = true;
    GB_TRY(gb_click_log_open(part.rows, NULL, &schema, &log, err));
    return read_part(given, log, &history, err);
}
