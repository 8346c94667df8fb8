/* Times a table from C: table_driver MERGER TABLE KEYS_FILE BATCH UNTIMED pull|train.
 *
 * The file has raw 64-bit keys. `pull` keeps one batch ahead. `train` waits for each batch's
 * values, which have every earlier push in them, and then pushes. It prints the seconds that a
 * batch takes, after the first UNTIMED have connected it and grown its buffers. */
#include <gradbus/table.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

static gb_error err;

static void need(bool condition, const char *otherwise)
{
    if (!condition) {
        fprintf(stderr, "table_driver: %s\n", otherwise);
        exit(1);
    }
}

static void must(gb_status status)
{
    need(status == GB_OK, err.text);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static uint64_t *read_keys(const char *path, size_t *count)
{
    struct stat facts;
    FILE *file = fopen(path, "rb");
    need(file && fstat(fileno(file), &facts) == 0, "can't open the file of keys");
    *count = (size_t)facts.st_size / sizeof(uint64_t);
    uint64_t *keys = calloc(*count + 1, sizeof *keys);
    need(keys && fread(keys, sizeof *keys, *count, file) == *count, "can't read the keys");
    fclose(file);
    return keys;
}

/* Each handle waits for its own batch, while the other's is under way. */
static void pull(gb_table *handles[2], const uint64_t *keys, size_t batches, size_t batch,
                 float *buffers[2])
{
    for (size_t i = 0; i < batches; i++) {
        const gb_pull next = {handles[i % 2], keys + i * batch, batch, buffers[i % 2]};
        must(gb_table_wait(next.table, &err));
        must(gb_table_start_pull(&next, 1, &err));
    }
}

static void train(gb_table *handles[2], const uint64_t *keys, size_t batches, size_t batch,
                  float *buffers[2])
{
    for (size_t i = 0; i < batches; i++) {
        const gb_push push = {handles[0], keys + i * batch, batch, buffers[1]};
        must(gb_table_pull(push.table, push.keys, batch, buffers[0], &err));
        must(gb_table_start_push(&push, 1, &err));
    }
}

static void finish(gb_table *handles[2])
{
    for (size_t i = 0; i < 2; i++)
        must(gb_table_wait(handles[i], &err));
}

int main(int argc, char **argv)
{
    const size_t batch = argc == 7 ? strtoull(argv[4], NULL, 10) : 0;
    need(batch && (strcmp(argv[6], "pull") == 0 || strcmp(argv[6], "train") == 0),
         "usage: table_driver MERGER TABLE KEYS_FILE BATCH UNTIMED pull|train");
    const size_t untimed = strtoull(argv[5], NULL, 10);
    __typeof__(&pull) work = strcmp(argv[6], "pull") == 0 ? pull : train;
    size_t count;
    uint64_t *keys = read_keys(argv[3], &count);
    need(count / batch > untimed, "the file has no batch to time");
    const size_t timed = count / batch - untimed;
    gb_client *client = NULL;
    gb_table *handles[2] = {0};
    float *buffers[2];
    must(gb_connect(argv[1], 60, &client, &err));
    for (size_t i = 0; i < 2; i++) {
        must(gb_table_open(client, argv[2], &handles[i], &err));
        buffers[i] = calloc(batch, gb_table_dim(handles[i]) * sizeof(float));
        need(buffers[i], "no memory for a batch");
        for (size_t at = 0; at < batch * gb_table_dim(handles[i]); at++)
            buffers[i][at] = 0.01F;
    }
    work(handles, keys, untimed, batch, buffers);
    finish(handles);

    const double start = now();
    work(handles, keys + untimed * batch, timed, batch, buffers);
    finish(handles);
    printf("%.9f\n", (now() - start) / (double)timed);

    for (size_t i = 0; i < 2; i++) {
        gb_table_destroy(&handles[i]);
        free(buffers[i]);
    }
    gb_client_destroy(&client);
    free(keys);
    return 0;
}
