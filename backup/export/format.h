/* What exports and imports agree on. */
#pragma once

#include "formats/tensors/safetensors.h"
#include "protocol/schema.h"

#define MATRIX_FILE_FORMAT "gradbus.matrix"
#define TABLE_FILE_FORMAT "gradbus.table"
#define DELTA_FILE_FORMAT "gradbus.table_delta"
#define EXPORT_FILE_VERSION "1"

enum { BLOCK_ELEMENTS = 1 << 21 };

/* The metadata of a safetensors file. Any may be NULL. */
typedef struct {
    const char *format, *format_version;
    const char *sparse, *cols, *table, *settings; /* JSON */
    const char *since, *cursor;
} export_metadata;

gb_status export_metadata_read(const gb_safetensors *file, export_metadata *metadata,
                               gb_error *err);

/* Adds to the metadata from the object's description, and from `table` unless that is absent. */
void export_write_header(gb_output *output, export_metadata known, gb_node description,
                         gb_node table, const gb_tensor *tensors, size_t count);

/* Fails if these elements of a tensor of 64-bit ids have one twice: a value would be lost. */
gb_status check_ids_differ(const gb_safetensors *file, const gb_tensor *ids, uint64_t first,
                           uint64_t count, gb_error *err);
