/* The arithmetic of click models, their files of examples, and the sorting of their keys. */
#include "tests/support/unit.h"

#include "common/system/file.h"
#include "trainers/click/descent.h"
#include "trainers/click/example_file.h"
#include "trainers/click/key_sorter.h"

#include <math.h>
#include <stdlib.h>

enum { ROWS = 40, KEYS = 12, MOST_DIM = 19 };

static double uniform(gb_random *random)
{
    return (double)(gb_random_next(random) >> 11) * 0x1p-52 - 1;
}

typedef struct {
    double x[ROWS][KEYS], label[ROWS];
    double values[KEYS][1 + MOST_DIM]; /* the weight, and then the factors */
    size_t dim;
} dense;

static const float factor_l2 = 0.3F;

static double logit_of(const dense *d, size_t row)
{
    double logit = 0;
    for (size_t a = 0; a < KEYS; a++) {
        logit += d->x[row][a] * d->values[a][0];
        for (size_t b = 0; b < a; b++)
            for (size_t k = 1; k <= d->dim; k++)
                logit += d->x[row][a] * d->x[row][b] * d->values[a][k] * d->values[b][k];
    }
    return logit;
}

static double objective(const dense *d, double l2)
{
    double sum = 0;
    for (size_t row = 0; row < ROWS; row++) {
        sum += log1p(exp(logit_of(d, row))) - d->label[row] * logit_of(d, row);
        for (size_t key = 0; key < KEYS; key++) {
            double square = 0;
            for (size_t k = 1; k <= d->dim; k++)
                square += d->values[key][k] * d->values[key][k];
            sum += d->x[row][key] != 0 ? l2 * log1p(square) / 2 : 0;
        }
    }
    return sum;
}

static double slope_at(dense *d, double *value)
{
    const double kept = *value, h = 1e-5;
    *value = kept + h;
    const double above = objective(d, factor_l2);
    *value = kept - h;
    const double below = objective(d, factor_l2);
    *value = kept;
    return (above - below) / (2 * h);
}

/* The bias gets the slot KEYS. */
static void list_rows(dense *d, bool valued, gb_random *random, gb_click_batch *batch)
{
    gb_error err;
    assert_ok(gb_click_batch_begin(batch, &err));
    for (size_t row = 0; row < ROWS; row++) {
        uint64_t keys[KEYS];
        double values[KEYS];
        size_t count = 0;
        for (size_t key = 0; key < KEYS; key++) {
            if (uniform(random) < 0.3)
                continue;
            d->x[row][key] = values[count] = valued && row > 2 ? (float)uniform(random) : 1;
            keys[count++] = key;
        }
        d->label[row] = uniform(random) > 0;
        const gb_example example = {
            keys, count, values, valued && row > 2 ? count : 0, d->label[row] > 0, 1};
        assert_ok(gb_click_batch_add(batch, &example, &err));
    }
    const gb_new_keys listed = gb_click_batch_take_keys(batch);
    for (size_t i = 0; i < listed.count; i++)
        listed.slots[i] = (uint32_t)GB_MIN(listed.keys[i], KEYS);
}

static void check_step(gb_click_learner *learner, size_t dim, bool valued)
{
    gb_random random = gb_random_stream(dim, valued);
    dense d = {.dim = dim};
    static const gb_scaling none;
    GB_AUTO(gb_click_batch_clear) gb_click_batch batch = {&none};
    list_rows(&d, valued, &random, &batch);
    float weights[KEYS + 1] = {0}, factors[(KEYS + 1) * MOST_DIM + GB_CLICK_LANES] = {0};
    for (size_t key = 0; key < KEYS; key++) {
        d.values[key][0] = weights[key] = (float)uniform(&random);
        for (size_t k = 0; k < dim; k++)
            d.values[key][1 + k] = factors[key * dim + k] = (float)uniform(&random) / 2;
    }
    const gb_optimizer sgd = {GB_SGD, .lr = 1};
    const gb_click_step step = {{sgd, sgd}, 1, factor_l2, .damping = INFINITY};
    const gb_click_weights model = {{weights, factors}, {1, dim}, KEYS + 1, dim};
    assert_true(fabs(gb_click_learn(learner, &batch, 0, ROWS, &model, &step) - objective(&d, 0)) <
                1e-3);
    for (size_t key = 0; key < KEYS; key++) {
        for (size_t k = 0; k <= dim; k++) {
            const double now = k ? factors[key * dim + k - 1] : weights[key];
            assert_true(fabs(d.values[key][k] - now - slope_at(&d, &d.values[key][k])) < 1e-3);
        }
    }
}

TEST(a_step_follows_the_gradient_of_the_loss_and_the_penalty)
{
    static const size_t dims[] = {0, 1, 8, 11, 3, MOST_DIM, 16};
    GB_AUTO(gb_click_learner_destroy) gb_click_learner *learner = gb_click_learner_new();
    for (size_t i = 0; i < 2 * GB_COUNT(dims); i++)
        check_step(learner, dims[i / 2], i % 2);
}

TEST(keys_come_out_sorted_with_their_rows_from_memory_and_from_runs)
{
    static const size_t counts[] = {0, 1, 13, 5000}, budgets[] = {1, 3000, 1 << 20};
    static const uint64_t spreads[] = {1, 1 << 20, GB_RANDOM_STEP};
    gb_error err;
    for (size_t i = 0; i < GB_COUNT(counts) * GB_COUNT(budgets) * GB_COUNT(spreads); i++) {
        const size_t count = counts[i % 4];
        const uint64_t spread = spreads[i / 12];
        GB_AUTO(gb_key_sorter_destroy)
        gb_key_sorter *sorter = gb_key_sorter_new(gb_temporary_directory(), 3, budgets[i / 4 % 3]);
        for (size_t n = 0; n < count; n++) {
            const uint64_t number = n * 7919 % count;
            float *floats;
            assert_ok(gb_key_sorter_add(sorter, (number - 7) * spread, &floats, &err));
            floats[2] = (float)number;
        }
        const gb_keyed_row *row;
        for (int64_t n = 0, last = 0; n < (int64_t)count; n++) {
            assert_ok(gb_key_sorter_next(sorter, &row, &err));
            const int64_t key = row ? row->key : last;
            assert_true(row && (n == 0 || key > last) &&
                        (uint64_t)key == ((uint64_t)row->floats[2] - 7) * spread);
            last = key;
        }
        assert_ok(gb_key_sorter_next(sorter, &row, &err));
        assert_null(row);
    }
}

/* Its first key is its number. Every third part has its labels the other way round. */
static gb_example_file *write_examples(job_files *files, const char *stem, size_t rows,
                                       size_t parts, bool has_common_keys)
{
    gb_error err;
    GB_AUTO(gb_free) gb_example_part *written = gb_alloc(parts, sizeof *written);
    GB_AUTO(gb_free) gb_common_keys *common = gb_alloc(1, sizeof *common);
    gb_common_keys_offer(common, &(gb_example){(uint64_t[]){UINT64_C(1) << 40}, 1});
    assert_ok(gb_common_keys_put(files, stem, common, &err));
    for (size_t part = 0, row = 0; part < parts; part++) {
        GB_AUTO(gb_example_writer_destroy) gb_example_writer *writer = NULL;
        assert_ok(gb_example_writer_open(files, stem, part, has_common_keys, &writer, &err));
        for (; part != 1 && row < rows * (part + 1) / parts; row++) {
            const uint64_t keys[12] = {row, (uint64_t)(row % 2) << 40};
            const gb_example example = {keys,
                                        2 + row % 11,
                                        (double[]){(double)row / 3},
                                        row % 5 == 0,
                                        (row < rows / 10) != (part % 3 == 2),
                                        row % 7 ? 1 : 4};
            assert_ok(gb_example_writer_add(writer, &example, &err));
        }
        assert_ok(gb_example_writer_finish(writer, &written[part], &err));
        written[part].swaps_labels = part % 3 == 2;
    }
    gb_example_file *file = NULL;
    assert_ok(gb_example_file_join(files, stem, written, parts, 2, has_common_keys, &err));
    assert_ok(gb_example_file_open(files, stem, &file, &err));
    return file;
}

static void check_epochs(job_files *files, size_t rows, bool has_common_keys)
{
    enum { EPOCHS = 2, TASKS = 13 };
    GB_AUTO(gb_example_file_destroy)
    gb_example_file *whole = write_examples(files, "a", rows, 1, has_common_keys);
    GB_AUTO(gb_example_file_destroy)
    gb_example_file *cut = write_examples(files, "b", rows, 7, has_common_keys);
    GB_AUTO(gb_example_room_clear) gb_example_room room = {0};
    GB_AUTO(gb_free) int *seen = gb_alloc(rows, sizeof *seen);
    const uint64_t pieces = EPOCHS * gb_example_file_counts(cut).pieces;
    gb_error err;
    for (uint64_t task = 0; task < TASKS; task++) {
        const uint64_t first = pieces * task / TASKS, count = pieces * (task + 1) / TASKS - first;
        size_t loaded = 0, positive = 0;
        assert_ok(gb_example_file_load(whole, first, count, 5, &loaded, &err));
        assert_ok(gb_example_file_load(cut, first, count, 5, &loaded, &err));
        for (size_t i = 0; i < loaded; i++) {
            const uint64_t row = gb_example_file_row(whole, i, &room).keys[0];
            const gb_example got = gb_example_file_row(cut, i, &room);
            assert_true(got.keys[0] == row && got.count == 2 + row % 11);
            assert_true(got.keys[1] == row % 2 << 40);
            assert_true(got.valued == (row % 5 == 0) && got.weight == (row % 7 ? 0.5 : 2));
            assert_true(!got.valued || got.values[0] == (double)row / 3);
            assert_int_equal(got.label, row < rows / 10);
            positive += got.label;
            seen[row]++;
        }
        assert_true(fabs((double)positive / (double)loaded - 0.1) < 1.5 / sqrt((double)loaded));
    }
    for (size_t row = 0; row < rows; row++)
        assert_int_equal(seen[row], EPOCHS);
}

TEST(an_epoch_has_each_row_once_and_well_mixed_wherever_the_input_was_cut)
{
    for (size_t rows = 1001; rows < 1000000; rows *= 101) {
        GB_AUTO(gb_free) char *folder = gb_format("%s/examples-XXXXXX", gb_temporary_directory());
        GB_AUTO(job_files_destroy) job_files *files = NULL;
        gb_error err;
        assert_non_null(mkdtemp(folder));
        assert_ok(job_files_in_folder(folder, &files, &err));
        check_epochs(files, rows, false);
        check_epochs(files, rows, true);
        gb_remove_tree(folder);
    }
}
