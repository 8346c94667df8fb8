/* The files by which the steps of names.h talk to each other, and the model's names as one. */
#pragma once

#include "formats/vectors/lexicon.h"
#include "trainers/job_files.h"

/* From parts to buckets. For each name: its number, count and figures as varints, and its text. */
#define DEALT_NAMES "names-dealt"
/* From buckets to parts: a name_place for each name that is kept. */
#define NAME_PLACES "names-placed"
/* From a bucket to the command: its ranked_name entries, then a name_place for each name of the
 * earlier model that it has, and then the texts. */
#define RANKED_NAMES "names-ranked"
/* From the command to parts: the row of each rank of each bucket. */
#define NAME_ROWS "names-rows"
#define EARLIER_NAMES "names-earlier"

enum { MOST_NAME_BUCKETS = 64 };

typedef struct {
    uint32_t id, rank;
} name_place;

typedef struct {
    double weight, other;
    uint64_t count;
} ranked_name;

static inline bool name_comes_first(double weight, const char *name, double other_weight,
                                    const char *other_name)
{
    return weight == other_weight ? __builtin_strcmp(name, other_name) < 0 : weight > other_weight;
}

gb_status names_save(job_files *files, const char *file, const gb_lexicon *names, gb_error *err);
gb_status names_load(job_files *files, const char *file, gb_lexicon *names, gb_error *err);
