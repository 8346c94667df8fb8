/* Fills a row, has the shards double it, and prints its largest absolute value: 22. */
#include <gradbus/client.h>

#include <stdio.h>

static gb_status run(gb_matrix *matrix, gb_error *err)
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

int main(int argc, char **argv)
{
    const gb_shape shape = {.dtype = GB_FLOAT64, .rows = 1, .cols = 4};
    gb_client *client = NULL;
    gb_matrix *matrix = NULL;
    gb_error err;
    const bool failed =
        gb_connect(argc > 1 ? argv[1] : "tcp://127.0.0.1:7700", 60, &client, &err) ||
        gb_matrix_create(client, "example", &shape, true, &matrix, &err) || run(matrix, &err);
    if (failed)
        fprintf(stderr, "%s\n", err.text);
    gb_matrix_destroy(&matrix);
    gb_client_destroy(&client);
    return failed;
}
