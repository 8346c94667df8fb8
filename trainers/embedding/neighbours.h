/* The words nearest to one word in a model. */
#pragma once

#include "client/client.h"

typedef struct {
    char *word;
    double score;
} gb_neighbour;

/* Highest score first. */
typedef struct {
    gb_neighbour *items;
    size_t count;
} gb_neighbours;

/* At most `top` other words, scored by cosine; a vector of zeros scores 0. Reads the file twice
 * and holds only the result. For an unknown word, GB_NOT_FOUND suggests similar spellings. */
gb_status gb_neighbours_in_file(const char *path, const char *word, size_t top,
                                gb_neighbours *found, gb_error *err);

/* A file's vectors in memory, for many searches on any threads. */
typedef struct gb_vector_set gb_vector_set;

gb_status gb_vector_set_read(const char *path, gb_vector_set **set, gb_error *err);
void gb_vector_set_destroy(gb_vector_set **setp);
const char *gb_vector_set_first_word(const gb_vector_set *set);
/* Gives just what gb_neighbours_in_file would. `name` is what errors call the set. */
gb_status gb_neighbours_in_set(const gb_vector_set *set, const char *name, const char *word,
                               size_t top, gb_neighbours *found, gb_error *err);

/* The same in a cluster: for a model with row names, or a table, whose words are its keys.
 * `description` is the reply to a `lookup` with contents. */
gb_status gb_neighbours_in_object(gb_client *client, gb_node description, const char *word,
                                  uint64_t top, gb_neighbours *found, gb_error *err);

void gb_neighbours_clear(gb_neighbours *neighbours);
