/* Ids are known only once all words are counted. So each part first writes a draft in numbers of
 * its own, and a later stage renumbers that and drops the rare words. */
#include "trainers/word2vec/corpus_prepare.h"

#include "common/base/text.h"
#include "formats/text/inputs.h"
#include "formats/text/tokenizer.h"
#include "trainers/embedding/names.h"
#include "trainers/input_part.h"
#include "trainers/job_input.h"
#include "trainers/word2vec/corpus.h"

#include <inttypes.h>

_Static_assert(GB_NO_WORD == GB_LINE_END, "the tokenizer's empty token becomes a line end");

enum { BUFFER_IDS = 1 << 18 };
#define DROPPED (GB_LINE_END - 1)
#define DRAFT "corpus-draft"

static const name_rules only_counts = {0};

typedef struct {
    gb_vocabulary *vocabulary;
    job_writer *file;
    uint64_t lines, tokens;
    bool owes_line_end; /* the last is held back, since a part may have been cut inside a line */
    bool starts_mid_line;
} draft;

static void release_draft(draft *out)
{
    gb_vocabulary_destroy(&out->vocabulary);
    job_writer_destroy(&out->file);
}

/* Checks the words that the batch brought, which have the ids from `first_new` on. */
static gb_status check_new_words(const draft *out, const char *name, const gb_token_batch *batch,
                                 const uint32_t *ids, uint32_t first_new, gb_error *err)
{
    for (uint32_t id = first_new; id < gb_vocabulary_size(out->vocabulary); id++) {
        const char *word = gb_vocabulary_word(out->vocabulary, id);
        if (gb_text_is_utf8(word, strlen(word)))
            continue;
        uint64_t line = batch->first_line;
        for (const uint32_t *seen = ids; *seen != id; seen++)
            line += *seen == GB_LINE_END;
        return gb_fail(err, GB_MALFORMED,
                       "%s, line %" PRIu64 ": '%.40s' is not UTF-8; unless the file is binary or "
                       "truncated, pass --encoding, such as --encoding windows-1252",
                       name, line, word);
    }
    return GB_OK;
}

static gb_status fail_empty(const char *name, gb_error *err)
{
    return gb_fail(err, GB_MALFORMED, "%s is empty: it has no words", name);
}

static gb_status add_ids(draft *out, const uint32_t *ids, size_t count, gb_error *err)
{
    if (out->owes_line_end)
        GB_TRY(job_writer_add(out->file, &(uint32_t){GB_LINE_END}, sizeof *ids, err));
    out->owes_line_end = count > 0 && ids[count - 1] == GB_LINE_END;
    return job_writer_add(out->file, ids, (count - out->owes_line_end) * sizeof *ids, err);
}

static gb_status read_text(draft *out, gb_input *input, gb_error *err)
{
    gb_view first;
    GB_TRY(gb_input_peek(input, 1, &first, err));
    out->starts_mid_line |= gb_input_starts_mid_line(input);
    gb_tokenizer tokenizer = {.input = input};
    gb_token_batch batch;
    while (first.size > 0) {
        uint32_t ids[GB_TOKEN_BATCH];
        const uint32_t known = gb_vocabulary_size(out->vocabulary);
        GB_TRY(gb_tokenizer_next(&tokenizer, &batch, err));
        if (batch.count == 0)
            break;
        GB_TRY(gb_vocabulary_add(out->vocabulary, batch.tokens, batch.count, ids, err));
        GB_TRY(check_new_words(out, gb_input_name(input), &batch, ids, known, err));
        GB_TRY(add_ids(out, ids, batch.count, err));
        out->tokens += batch.count - (tokenizer.lines + 1 - batch.first_line);
    }
    const bool cut_short = out->owes_line_end && gb_input_ends_mid_line(input);
    out->owes_line_end &= !cut_short;
    out->lines += tokenizer.lines - cut_short;
    return add_ids(out, NULL, 0, err);
}

static gb_status read_part(const stage_task *given, draft *out, gb_error *err)
{
    GB_AUTO(input_part_close) input_part part = {0};
    GB_TRY(input_part_open(given, &part, err));
    const gb_row_source *rows = &part.rows;
    gb_reader in = gb_read(given->settings, err);
    const gb_sentence_options options = {gb_opt_str(&in, "column", NULL), rows->options};
    GB_TRY(in.status);
    const gb_sentence_listener listener = {rows->watcher, rows->note, rows->context,
                                           &(bool){given->number > 0}, rows->skipped};
    GB_AUTO(gb_inputs_destroy)
    gb_inputs *inputs =
        gb_inputs_of(rows->sources, (gb_input_options){rows->watcher, rows->options.encoding});
    for (;;) {
        GB_AUTO(gb_input_destroy) gb_input *input = NULL;
        GB_TRY(gb_inputs_next(inputs, &input, err));
        if (!input)
            return GB_OK;
        const bool is_whole = rows->part.size == 0;
        if (is_whole)
            GB_TRY(gb_sentences_open(&input, &options, listener, err));
        const uint64_t tokens_before = out->tokens;
        GB_TRY(read_text(out, input, err));
        if (is_whole && out->tokens == tokens_before && !gb_input_source(input)->is_part)
            return fail_empty(gb_input_name(input), err);
    }
}

static gb_status parse(const stage_task *given, gb_error *err)
{
    GB_AUTO(release_draft) draft out = {gb_vocabulary_new()};
    GB_TRY(job_writer_open(given->files, job_file_numbered(DRAFT, given->number).text, &out.file,
                           err));
    GB_TRY(read_part(given, &out, err));
    gb_put_u64(given->result, "lines", out.lines);
    gb_put_u64(given->result, "tokens", out.tokens);
    gb_put_u64(given->result, "length", job_writer_size(out.file) / sizeof(uint32_t));
    gb_put_u64(given->result, "mid_line", out.starts_mid_line);
    GB_TRY(job_writer_commit(out.file, err));
    return names_deal(given, out.vocabulary, &only_counts, NULL, NULL, err);
}

static gb_status count_words(const stage_task *given, gb_error *err)
{
    return names_rank(given, &only_counts, err);
}

/* Also drops the ends of lines that are left with no words. Returns how many ids are kept. */
static size_t renumber_ids(uint32_t *ids, size_t count, const uint32_t *rows, uint32_t known,
                           bool *was_in_line)
{
    bool in_line = *was_in_line;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const uint32_t id = rows[GB_MIN(ids[i], known) + (ids[i] == GB_LINE_END)];
        ids[kept] = id;
        kept += (id < DROPPED) | (in_line & (id == GB_LINE_END));
        in_line = (id < DROPPED) | (in_line & (id == DROPPED));
    }
    *was_in_line = in_line;
    return kept;
}

static gb_status renumber(const stage_task *given, gb_error *err)
{
    uint64_t length, mid_line;
    GB_TRY(stage_number_of_task(given, "length", &length, err));
    GB_TRY(stage_number_of_task(given, "mid_line", &mid_line, err));
    GB_AUTO(gb_free) uint32_t *rows = NULL;
    uint32_t known;
    GB_TRY(names_of_part(given, &rows, &known, err));
    for (uint32_t id = 0; id < known; id++)
        rows[id] = GB_MIN(rows[id], DROPPED);
    rows[known] = DROPPED;
    rows[known + 1] = GB_LINE_END;

    GB_AUTO(job_writer_destroy) job_writer *file = NULL;
    GB_TRY(job_writer_open(given->files, job_file_numbered(GB_CORPUS_IDS, given->number).text,
                           &file, err));
    GB_AUTO(gb_free) uint32_t *ids = gb_resize(NULL, BUFFER_IDS, sizeof *ids);
    bool in_line = mid_line;
    for (uint64_t first = 0; first < length; first += BUFFER_IDS) {
        const size_t count = GB_MIN(length - first, BUFFER_IDS);
        const job_read read = {job_file_numbered(DRAFT, given->number), first * sizeof *ids,
                               count * sizeof *ids, ids};
        GB_TRY(stage_check(given, err));
        GB_TRY(job_files_read(given->files, &read, 1, err));
        GB_TRY(job_writer_add(file, ids,
                              renumber_ids(ids, count, rows, known, &in_line) * sizeof *ids, err));
    }
    gb_put_u64(given->result, "bytes", job_writer_size(file));
    return job_writer_commit(file, err);
}

const stage_kind gb_corpus_stages[] = {
    {"parse", parse}, {NAMES_STAGE, count_words}, {"renumber", renumber}, {0}};

/* A table's column of text is read whole. */
static gb_status inspect(const void *options, gb_row_source file, gb_node layout, bool *splits,
                         gb_error *err)
{
    (void)layout;
    GB_AUTO(gb_inputs_destroy)
    gb_inputs *inputs = gb_inputs_of(file.sources, (gb_input_options){file.watcher});
    GB_AUTO(gb_input_destroy) gb_input *input = NULL;
    GB_TRY(gb_inputs_next(inputs, &input, err));
    GB_TRY(gb_sentences_open(&input, options, (gb_sentence_listener){file.watcher}, err));
    *splits = gb_input_can_split(input);
    return GB_OK;
}

static gb_status parse_input(training *run, const gb_sentence_options *text, gb_node parts,
                             gb_error *err)
{
    GB_AUTO(job_input_destroy) job_input *input = NULL;
    GB_TRY(job_input_open(run, "text", run->inputs, text->reading, &input, err));
    GB_AUTO_MSG *settings = gb_msg_new();
    if (text->column)
        gb_put_str(gb_root(settings), "column", text->column);
    names_plan(run, gb_root(settings));
    return job_input_spread(input, (input_cutter){inspect, text, .cuts_at_spaces = true}, "parse",
                            gb_root(settings), parts, err);
}

static gb_status all_too_rare(const training *run, uint64_t min_count, uint64_t highest,
                              gb_error *err)
{
    return gb_fail(err, GB_OUT_OF_RANGE,
                   "no word in %s%s occurs %" PRIu64 " times; give more text, or lower "
                   "--min-count to %" PRIu64 "%s",
                   gb_input_name_of(run->inputs.items[0]),
                   run->inputs.count > 1 ? " and the other inputs" : "", min_count, highest,
                   highest > 1 ? " or less" : "");
}

gb_status gb_corpus_prepare(training *run, const gb_corpus_options *options, gb_lexicon *words,
                            gb_corpus_totals *totals, gb_error *err)
{
    GB_AUTO_MSG *results = gb_msg_new();
    const gb_node parsed = gb_put_list(gb_root(results), "parsed");
    GB_TRY(parse_input(run, &options->text, parsed, err));
    *totals = (gb_corpus_totals){stage_total(parsed, "lines"), stage_total(parsed, "tokens")};
    if (totals->tokens == 0)
        return fail_empty(gb_input_name_of(run->inputs.items[0]), err);
    GB_AUTO(name_rows_release) name_rows rows = {0};
    GB_TRY(names_number(run, gb_length(parsed), options->min_count, options->earlier, &rows, err));
    if (rows.trained == 0)
        return all_too_rare(run, options->min_count, rows.highest_count, err);

    const gb_node settings = gb_root(rows.settings);
    const gb_node renumbered = gb_put_list(gb_root(results), "renumbered");
    stage_pass_on(parsed, "length", settings);
    stage_pass_on(parsed, "mid_line", settings);
    GB_TRY(training_spread(run, "renumber", settings, gb_length(parsed), renumbered, err));
    job_files_remove(run->files, DRAFT);
    names_remove_drafts(run);
    const gb_array sizes = stage_pass_on(renumbered, "bytes", settings);
    GB_TRY(job_series_save(run->files, GB_CORPUS_IDS, sizes.data, sizes.count, err));
    GB_TRY(job_files_put(run->files, GB_CORPUS_COUNTS, rows.counts,
                         rows.trained * sizeof *rows.counts, err));
    totals->distinct = rows.distinct;
    totals->kept_words = rows.trained;
    totals->length = stage_total(renumbered, "bytes") / sizeof(uint32_t);
    for (uint32_t row = 0; row < rows.trained; row++)
        totals->kept_tokens += rows.counts[row];
    *words = rows.lexicon;
    rows.lexicon = (gb_lexicon){0};
    return GB_OK;
}
