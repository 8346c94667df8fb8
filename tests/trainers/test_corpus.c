#include "tests/support/stages.h"
#include "tests/support/unit.h"
#include "trainers/word2vec/corpus.h"
#include "trainers/word2vec/corpus_prepare.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static gb_corpus_totals totals;
static gb_lexicon words;
static gb_error err;

static gb_status prepare(const char *text, uint64_t min_count)
{
    FILE *file = fopen("text", "w");
    fputs(text, file);
    fclose(file);
    gb_lexicon_release(&words);
    GB_AUTO(serial_run_release) serial_run job = {0};
    GB_TRY(serial_run_begin(&job, gb_corpus_stages, ".", "text", &err));
    const gb_corpus_options options = {.min_count = min_count, &(gb_lexicon){0}};
    return gb_corpus_prepare(&job.run, &options, &words, &totals, &err);
}

/* The corpus as text again, with a space after each word and '|' for a line end. */
static gb_status read_back(char **text)
{
    GB_AUTO(job_files_destroy) job_files *files = NULL;
    GB_AUTO(gb_corpus_close) gb_corpus corpus = {0};
    GB_TRY(job_files_in_folder(".", &files, &err));
    GB_TRY(gb_corpus_open(files, &corpus, &err));
    const size_t length = corpus.length;
    GB_AUTO(gb_free) uint32_t *ids = gb_alloc(length, sizeof *ids);
    GB_TRY(gb_corpus_read(&corpus, 0, length, ids, &err));
    size_t size = 0;
    FILE *out = open_memstream(text, &size);
    for (size_t i = 0; i < length; i++)
        ids[i] == GB_LINE_END ? fputs("|", out)
                              : fprintf(out, "%s ", gb_lexicon_word(&words, ids[i]));
    fclose(out);
    return GB_OK;
}

static void assert_reads_as(const char *text, uint64_t min_count, const char *expected)
{
    GB_AUTO(gb_free) char *actual = NULL;
    assert_ok(prepare(text, min_count));
    assert_ok(read_back(&actual));
    assert_true(actual && strcmp(actual, expected) == 0);
}

TEST(every_kind_of_line_end_counts_once)
{
    assert_reads_as("a b\r\nc\rd\n\r\n \te\vf", 1, "a b |c |d |e f |");
    assert_int_equal(totals.lines, 5);
    assert_int_equal(totals.tokens, 6);
}

TEST(rare_words_and_emptied_lines_leave_no_trace)
{
    assert_reads_as("x\na y b\nz\nb w a a\n", 2, "a b |b a a |");
    const gb_corpus_totals expected = {4, 9, 6, .kept_tokens = 5, .kept_words = 2, .length = 7};
    assert_memory_equal(&totals, &expected, sizeof totals);
}

/* Inputs are read in blocks of 128 KiB. */
TEST(a_block_may_end_anywhere)
{
    const char *tail = "ab\r\ncd\xEF\xBB\xBFgh\xC3\xA9\xC2\xA0\n";
    for (int shift = 0; shift <= (int)strlen(tail); shift++) {
        GB_AUTO(gb_free) char *text = gb_format("%*s%s", (128 << 10) - shift, "", tail);
        assert_reads_as(text, 1, "ab |cd gh\xC3\xA9 |");
        assert_int_equal(totals.lines, 2);
    }
}

TEST(many_words_of_every_length_keep_their_order)
{
    enum { TOKENS = 200000, LONGEST = 30 };
    GB_AUTO(gb_free) char *text = gb_alloc(TOKENS, LONGEST + 2);
    char *end = text;
    for (int i = 0; i < TOKENS; i++)
        end += sprintf(end, "%0*d ", i % LONGEST, i % 7001);
    GB_AUTO(gb_free) char *expected = gb_format("%s|", text);
    assert_reads_as(text, 1, expected);
}

TEST(parts_may_be_cut_anywhere)
{
    const char *text = "x\r\n\r\na y b\nz\n\n  b w a a \nq\r\nb a";
    for (int bytes = 1; bytes < 20; bytes++) {
        GB_AUTO(gb_free) char *size = gb_format("%d", bytes);
        setenv("GRADBUS_PART_BYTES", size, true);
        assert_reads_as(text, 2, "a b |b a a |b a |");
        const gb_corpus_totals expected = {8,           12, 7, .kept_tokens = 7, .kept_words = 2,
                                           .length = 10};
        assert_memory_equal(&totals, &expected, sizeof totals);
        assert_refused(prepare("a\r\nb\n\nc d\re \xFF f\ng\n", 1), GB_MALFORMED, "text, line 5: ");
    }
    unsetenv("GRADBUS_PART_BYTES");
}

TEST(a_long_line_is_cut_at_spaces)
{
    enum { TOKENS = 60000 };
    GB_AUTO(gb_free) char *text = gb_alloc(TOKENS, 8);
    char *end = text;
    for (int i = 0; i < TOKENS; i++)
        end += sprintf(end, "%05d ", i % 701);
    GB_AUTO(gb_free) char *lines = gb_format("a\n%s\nb\n", text);
    GB_AUTO(gb_free) char *expected = gb_format("a |%s|b |", text);
    GB_AUTO(gb_free) char *faulty = gb_format("a\n%.150000s\xFF%s", text, text);
    setenv("GRADBUS_PART_BYTES", "50001", true);
    assert_reads_as(lines, 1, expected);
    assert_int_equal(totals.lines, 3);
    struct stat second;
    assert_int_equal(stat(GB_CORPUS_IDS ".1", &second), 0);
    assert_in_range(second.st_size, 30000, 40000);
    assert_refused(prepare(faulty, 1), GB_MALFORMED, "text, line 2: ");
    unsetenv("GRADBUS_PART_BYTES");
}

TEST(damaged_ids_and_reads_beyond_them_are_refused)
{
    GB_AUTO(job_files_destroy) job_files *files = NULL;
    GB_AUTO(gb_corpus_close) gb_corpus corpus = {0};
    uint32_t ids[3] = {0, 2, GB_LINE_END};
    assert_ok(prepare("a b\n", 1));
    assert_ok(job_files_in_folder(".", &files, &err));
    assert_ok(gb_corpus_open(files, &corpus, &err));
    assert_ok(job_files_put(files, GB_CORPUS_IDS ".0", ids, sizeof ids, &err));
    assert_refused(gb_corpus_read(&corpus, 0, 3, ids, &err), GB_MALFORMED, "damaged");
    assert_refused(gb_corpus_read(&corpus, 2, 2, ids, &err), GB_OUT_OF_RANGE, "outside");
    assert_refused(gb_corpus_read(&corpus, UINT64_MAX, 2, ids, &err), GB_OUT_OF_RANGE, "outside");
}
