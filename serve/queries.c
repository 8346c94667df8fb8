#include "serve/queries.h"

#include "common/system/json.h"
#include "protocol/reader.h"

#include <inttypes.h>
#include <stdlib.h>

enum { USUAL_TOP = 10, LONGEST_WORD = 4096 };

gb_status query_predict(served_model *model, gb_view body, FILE *out, answer_note *note,
                        gb_error *err)
{
    if (!model->predictor)
        return gb_fail(err, GB_UNKNOWN_OP,
                       "the model holds vectors, which don't predict; see /similar");
    return served_model_predict(model, body, out, note, err);
}

/* A misspelled field would otherwise quietly have its default. `fields` has a space around each. */
static gb_status parse_body(gb_view body, const char *fields, gb_msg **request, gb_error *err)
{
    const size_t mark = strncmp(body.data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    if (gb_json_parse(body.data + mark, body.size - mark, request, err) != GB_OK)
        return gb_explain(err, "the request");
    for (size_t i = 0; i < gb_length(gb_root(*request)); i++) {
        const char *name = "";
        GB_TRY(gb_node_str(gb_key(gb_root(*request), i), &name, err));
        GB_AUTO(gb_free) char *word = gb_format(" %s ", name);
        if (strchr(name, ' ') || !strstr(fields, word))
            return gb_fail(err, GB_INVALID_ARGUMENT,
                           "the request has the field '%.60s', but may have only these:%.*s", name,
                           (int)strlen(fields) - 1, fields);
    }
    return GB_OK;
}

gb_status query_similar(served_model *model, gb_view body, FILE *out, answer_note *note,
                        gb_error *err)
{
    (void)note;
    if (!model->find_similar)
        return gb_fail(err, GB_UNKNOWN_OP, "the model has no vectors of words; see /predict");
    GB_AUTO_MSG *request = NULL;
    GB_TRY(parse_body(body, " word top ", &request, err));
    gb_reader in = gb_read(gb_root(request), err);
    const size_t top = gb_opt_u64(&in, "top", 1, SERVE_MOST_TOP, USUAL_TOP);
    /* Nodes and keys are often numbers. */
    gb_number number;
    const gb_node given = gb_field(in.map, "word");
    const bool is_id = gb_node_number(given, &number, &(gb_error){0}) == GB_OK && number.is_integer;
    GB_AUTO(gb_free) char *word = is_id ? gb_json_text(given) : gb_strdup(gb_need_str(&in, "word"));
    GB_TRY(in.status);
    if (strlen(word) > LONGEST_WORD)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "'word' is over the limit of %d bytes",
                       LONGEST_WORD);
    GB_AUTO(gb_neighbours_clear) gb_neighbours found = {0};
    GB_TRY(model->find_similar(model, word, top, &found, err));
    json_answer_neighbours(out, word, found);
    return GB_OK;
}

/* A list of objects in the request, as the JSON Lines that `recommend` could read from a file. */
typedef struct {
    char *text;
    gb_source source;
} table_text;

static void clear_table(table_text *table)
{
    free(table->text);
}

static gb_status take_table(gb_node request, const char *field, uint64_t most_rows,
                            table_text *text, gb_recommend_table *table, gb_error *err)
{
    const gb_node list = gb_field(request, field);
    if (!gb_has(request, field))
        return GB_OK;
    if (!gb_is_list(list))
        return gb_fail(err, GB_INVALID_ARGUMENT, "'%s' must be a list of objects", field);
    if (gb_length(list) > most_rows)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "'%s' has more than the limit of %" PRIu64 " rows",
                       field, most_rows);
    for (size_t i = 0; i < gb_length(list); i++)
        if (!gb_is_map(gb_item(list, i)))
            return gb_fail(err, GB_MALFORMED, "%s, row %zu: a row must be a JSON object", field,
                           i + 1);
    size_t size = 0;
    FILE *lines = gb_allocated(open_memstream(&text->text, &size));
    for (size_t i = 0; i < gb_length(list); i++)
        gb_json_print(gb_item(list, i), lines);
    if (ferror(lines) | fclose(lines))
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for '%s'", field);
    text->source = gb_source_of_text(field, text->text, size);
    table->lines = size > 0 ? &text->source : NULL;
    return GB_OK;
}

typedef struct {
    json_answer answer; /* first, so that both have one address */
    answer_note *note;
} recommending_listener;

static void take_note(void *listener, const char *text)
{
    answer_note *note = ((recommending_listener *)listener)->note;
    snprintf(note->text, sizeof note->text, "%s", text);
}

static gb_status recommend(served_model *model, gb_node request, recommending_listener *listener,
                           gb_error *err)
{
    const serve_settings *settings = model->settings;
    gb_reader in = gb_read(request, err);
    gb_recommending run = {
        "the model",      gb_need_str(&in, "column"),         .positive = settings->positive,
        .threads = 1,     .emit = json_answer_recommendation, .listener = listener,
        .note = take_note};
    gb_need_list(&in, "rows");
    run.top = gb_opt_u64(&in, "top", 1, SERVE_MOST_TOP, USUAL_TOP);
    run.include_seen = gb_opt_bool(&in, "include_seen");
    run.seen_by = gb_opt_str(&in, "seen_by", NULL);
    GB_TRY(in.status);
    if (run.include_seen && (run.seen_by || gb_has(request, "seen")))
        return gb_fail(err, GB_INVALID_ARGUMENT, "include_seen can't be used with seen or seen_by");
    GB_AUTO(clear_table) table_text rows = {0};
    GB_AUTO(clear_table) table_text candidates = {0};
    GB_AUTO(clear_table) table_text seen = {0};
    const uint64_t most = settings->max_rows;
    GB_TRY(take_table(request, "rows", most, &rows, &run.queries, err));
    GB_TRY(take_table(request, "candidates", most, &candidates, &run.candidates, err));
    GB_TRY(take_table(request, "seen", most, &seen, &run.seen, err));
    if (gb_has(request, "candidates") && !run.candidates.lines)
        return gb_fail(err, GB_INVALID_ARGUMENT, "'candidates' is empty");
    if (model->tables && !(run.candidates.lines && (gb_has(request, "seen") || run.include_seen)))
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "a model in the cluster doesn't remember its rows, so the request needs "
                       "'candidates', and either 'seen' or \"include_seen\": true");
    run.include_seen |= model->tables && !run.seen.lines;
    if (!run.queries.lines ||
        (model->tables ? gb_recommend_fetched(model->loaded_model, &run, err)
                       : gb_recommend(model->recommender, &run, err)) == GB_OK)
        return GB_OK;
    /* It is the request that lacks something, such as candidates. */
    return err->code = err->code == GB_NOT_FOUND ? GB_INVALID_ARGUMENT : err->code;
}

gb_status query_recommend(served_model *model, gb_view body, FILE *out, answer_note *note,
                          gb_error *err)
{
    if (!served_model_recommends(model))
        return gb_fail(err, GB_UNKNOWN_OP,
                       "only a click model with a column of categories recommends; see 'gradbus "
                       "train fm'");
    GB_AUTO_MSG *request = NULL;
    GB_TRY(
        parse_body(body, " column rows top candidates seen seen_by include_seen ", &request, err));
    recommending_listener listener = {{out}, note};
    GB_TRY(recommend(model, gb_root(request), &listener, err));
    json_answer_end_recommendations(&listener.answer);
    return GB_OK;
}
