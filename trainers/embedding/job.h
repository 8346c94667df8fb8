/* What the trainers of word2vec and LINE share. Each keeps its vectors on the shards (store.h), and
 * their names in a file of the job. */
#pragma once

#include "formats/vectors/vectors.h"
#include "formats/vectors/vectors_format.h"
#include "trainers/embedding/train.h"
#include "trainers/embedding/word_scores.h"

#define EMBEDDING_TRAINER                                                                          \
    .threaded = true, .create = embedding_create, .finish = embedding_finish,                      \
    .check_output = gb_vectors_check_path, .carry = embedding_carry, .format = GB_VECTORS_FORMAT,  \
    .version = GB_VECTORS_VERSION, .eval = embedding_eval

/* With --init-from, it also keeps their shares of the rate. */
gb_status embedding_keep_names(training *run, gb_node settings, gb_history history,
                               const gb_lexicon *names, gb_error *err);

/* The map in the settings for those that a model file and a kept matrix have. */
gb_node embedding_about(gb_node settings);

gb_status embedding_create(training *run, gb_node settings, uint64_t *model, gb_error *err);

/* Copies a part of the tables into the matrix that --keep leaves. */
gb_status embedding_finish(gb_client *client, gb_node settings, uint64_t part, uint64_t parts,
                           gb_error *err);

/* `noun` is the key under which the result counts the vectors. */
gb_status embedding_save(training *run, const trained_job *job, const char *noun, gb_error *err);

/* The matrix that a lookup described, as a source of vectors. The caller closes `store`. */
gb_status embedding_source(gb_client *client, gb_node description, const gb_lexicon *names,
                           vector_store *store, gb_embed_source *source, gb_error *err);
