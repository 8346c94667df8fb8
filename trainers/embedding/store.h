/* A model's rows on the shards. By columns they are in one matrix (formats/vectors/rows.h). By rows
 * each block of that matrix is a table, whose keys count from 0. Here they always have the matrix's
 * numbers and width. */
#pragma once

#include "formats/vectors/rows.h"
#include "trainers/job_tables.h"

/* Set the first two fields, and open one of the others. */
typedef struct {
    gb_embed_shape shape;
    uint32_t count; /* rows in a block */
    gb_matrix *matrix;
    job_tables tables;
} vector_store;

/* A table leaves out the column of zeros that ends the shorter half of a joined vector. */
static inline size_t vector_table_dim(gb_embed_shape shape, size_t block)
{
    return shape.joined && block == 0 ? shape.dim - shape.width : shape.width;
}

/* These take the job's settings. */
gb_status vector_store_open_matrix(vector_store *store, gb_client *client, gb_node settings,
                                   gb_error *err);
gb_status vector_store_open_tables(vector_store *store, gb_client *client, gb_node settings,
                                   gb_error *err);
void vector_store_close(vector_store *store);

/* The `fetch` of a gb_embed_source, whose rows are all in one block. */
gb_status vector_store_fetch(void *context, const uint64_t *rows, size_t count, float *values,
                             gb_error *err);

/* It has copied its arguments when it returns. */
gb_status vector_store_start_write(vector_store *store, const uint64_t *rows, size_t count,
                                   const float *values, gb_error *err);
gb_status vector_store_wait(vector_store *store, gb_error *err);

/* Copies some rows of each block. */
gb_status vector_store_copy(vector_store *from, vector_store *to, uint32_t first, uint32_t end,
                            gb_error *err);
