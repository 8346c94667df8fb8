/* Uses a matrix and a table, and prints 22 and then 1.00 -2.00. */
#include <gradbus/client.h>
#include <gradbus/table.h>

#include <stdio.h>

/* Fills a row, has the shards double it, and prints its largest absolute value. */
static gb_status compute(gb_matrix *matrix, gb_error *err)
{
    const uint64_t row = 0;
    const double values[] = {0.3, -11, 2, 10.1};
    const gb_cells cells = {.rows = &row, .row_count = 1, .col_count = 4};
    const gb_value args[] = {{GB_UINT64, GB_SCALAR, &row}, {GB_FLOAT64, GB_SCALAR, &(double){2}}};
    gb_result *result = NULL;
    gb_value largest;
    const bool failed = gb_matrix_write(matrix, GB_WRITE_SET, &cells, values, err) ||
                        gb_matrix_psf(matrix, "scale", args, 2, NULL, err) ||
                        gb_matrix_psf(matrix, "amax", args, 1, &result, err) ||
                        gb_result_get(result, NULL, GB_FLOAT64, &largest, err);
    if (!failed)
        printf("%g\n", *(const double *)largest.data);
    gb_result_destroy(&result);
    return failed ? err->code : GB_OK;
}

/* Has the shards' optimizer move one key's vector to (1, -2). */
static gb_status train(gb_table *table, gb_error *err)
{
    const uint64_t key = 0xC0FFEE00C0FFEE00;
    float vector[2];
    for (int step = 0; step < 50; step++) {
        if (gb_table_pull(table, &key, 1, vector, err))
            return err->code;
        const float gradient[] = {vector[0] - 1, vector[1] + 2};
        if (gb_table_push(table, &key, 1, gradient, err))
            return err->code;
    }
    printf("%.2f %.2f\n", vector[0], vector[1]);
    return GB_OK;
}

int main(int argc, char **argv)
{
    const gb_shape shape = {.dtype = GB_FLOAT64, .rows = 1, .cols = 4};
    const gb_setting settings[] = {{"optimizer", .text = "adagrad"}, {"lr", 1}, {0}};
    gb_client *client = NULL;
    gb_matrix *matrix = NULL;
    gb_table *table = NULL;
    gb_error err;
    const bool failed =
        gb_connect(argc > 1 ? argv[1] : "tcp://127.0.0.1:7700", 60, &client, &err) ||
        gb_matrix_create(client, "example", &shape, true, &matrix, &err) || compute(matrix, &err) ||
        gb_table_create(client, "example-table", 2, settings, true, &table, &err) ||
        train(table, &err);
    if (failed)
        fprintf(stderr, "%s\n", err.text);
    gb_table_destroy(&table);
    gb_matrix_destroy(&matrix);
    gb_client_destroy(&client);
    return failed;
}
