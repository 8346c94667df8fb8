/* A network with the encoding of its rows, and their .safetensors file. */
#pragma once

#include "formats/tensors/safetensors.h"
#include "trainers/job_files.h"
#include "trainers/mlp/encoding.h"
#include "trainers/mlp/network.h"

/* In the file's metadata, as "format" and "format_version". */
#define GB_MLP_FORMAT "gradbus.mlp"
#define GB_MLP_VERSION "2"

/* All zeros is an empty one. */
typedef struct {
    gb_network network;
    gb_encoding encoding;
    uint64_t rows; /* that the weights stand for; 0 if the file doesn't say */
} gb_mlp;

void gb_mlp_clear(gb_mlp *model);

/* The size of the last layer that the encoding calls for. */
size_t gb_mlp_outputs(const gb_encoding *encoding, gb_cost cost);

gb_status gb_mlp_load(const char *path, gb_mlp *model, gb_error *err);
/* Commits the output. */
gb_status gb_mlp_save(const gb_mlp *model, gb_output *output, gb_error *err);

/* The same as one of a job's files. */
gb_status gb_mlp_put(job_files *files, const char *name, const gb_mlp *model, gb_error *err);
gb_status gb_mlp_get(job_files *files, const char *name, gb_mlp *model, gb_error *err);

/* Copies an earlier model's weights to where its inputs and classes are now. The model's encoding
 * extends the earlier one, its hidden layers are the same, and its other weights stay zero. */
void gb_mlp_inherit(gb_mlp *model, const gb_mlp *earlier);
