/* The C load of tests/faults/: steady_client MERGER TIMEOUT
 *
 * For each line of input it does a round, and prints the seconds of its longest wait. A round adds
 * 1 to the objects "c-dense", "c-sparse" and "c-table", and to row 0 of "shared", and reads its own
 * back over a second connection, which has no session to hold a stale copy to account. */
#include <gradbus/table.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { WIDTH = 96, PIPELINED = 2 };

typedef struct {
    gb_client *client;
    gb_matrix *dense, *sparse, *shared;
    gb_table *table;
} handles;

static gb_error err;
static uint64_t keys[WIDTH];
static const uint64_t row = 0;
static const gb_cells cells = {&row, 1, keys, 0, WIDTH};
static double last_seconds, longest_seconds;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void check(gb_status status)
{
    if (status != GB_OK) {
        printf("%s: %s\n", gb_status_name(status), err.text);
        exit(EXIT_FAILURE);
    }
    const double waited = now() - last_seconds;
    last_seconds += waited;
    longest_seconds = waited > longest_seconds ? waited : longest_seconds;
}

static handles open_all(const char *merger, double timeout)
{
    handles all;
    check(gb_connect(merger, timeout, &all.client, &err));
    check(gb_matrix_open(all.client, "c-dense", &all.dense, &err));
    check(gb_matrix_open(all.client, "c-sparse", &all.sparse, &err));
    check(gb_matrix_open(all.client, "shared", &all.shared, &err));
    check(gb_table_open(all.client, "c-table", &all.table, &err));
    return all;
}

static void close_all(handles *all)
{
    gb_matrix_destroy(&all->dense);
    gb_matrix_destroy(&all->sparse);
    gb_matrix_destroy(&all->shared);
    gb_table_destroy(&all->table);
    gb_client_destroy(&all->client);
}

static void write_round(const handles *all)
{
    double halves[WIDTH];
    float gradients[WIDTH];
    for (size_t i = 0; i < WIDTH; i++) {
        halves[i] = 1.0 / PIPELINED;
        gradients[i] = -1.0F / PIPELINED;
    }
    for (int i = 0; i < PIPELINED; i++) {
        check(gb_matrix_start_write(all->dense, GB_WRITE_INCREMENT, &cells, halves, &err));
        check(gb_matrix_start_write(all->sparse, GB_WRITE_INCREMENT, &cells, halves, &err));
        check(gb_table_start_push(&(gb_push){all->table, keys, WIDTH, gradients}, 1, &err));
    }
    check(gb_matrix_wait(all->dense, &err));
    check(gb_matrix_wait(all->sparse, &err));
    check(gb_table_wait(all->table, &err));
    const int64_t add_s[] = {0, 0, 1};
    const gb_value args[] = {{GB_INT64, GB_SCALAR, &add_s[0]},
                             {GB_INT64, GB_SCALAR, &add_s[1]},
                             {GB_INT64, GB_SCALAR, &add_s[2]}};
    check(gb_matrix_psf(all->shared, "add_s", args, 3, NULL, &err));
}

static void read_round(const handles *all, double rounds)
{
    double dense[WIDTH], sparse[WIDTH];
    float rows[WIDTH];
    check(gb_matrix_get(all->dense, &cells, dense, &err));
    check(gb_matrix_get(all->sparse, &cells, sparse, &err));
    check(gb_table_pull(all->table, keys, WIDTH, rows, &err));
    for (size_t i = 0; i < WIDTH; i++) {
        if (dense[i] != rounds || sparse[i] != rounds || rows[i] != rounds) {
            printf("after %.0f rounds, column %zu has %.1f, %.1f and %.1f\n", rounds, i, dense[i],
                   sparse[i], rows[i]);
            exit(EXIT_FAILURE);
        }
    }
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return EXIT_FAILURE;
    for (size_t i = 0; i < WIDTH; i++)
        keys[i] = i;
    handles writer = open_all(argv[1], strtod(argv[2], NULL));
    handles reader = open_all(argv[1], strtod(argv[2], NULL));
    for (long rounds = 1; getchar() == '\n'; rounds++) {
        last_seconds = now();
        longest_seconds = 0;
        write_round(&writer);
        read_round(&reader, (double)rounds);
        printf("%f\n", longest_seconds);
        fflush(stdout);
    }
    close_all(&writer);
    close_all(&reader);
    return EXIT_SUCCESS;
}
