/* All that `recommend` prepares before its first query, and a place to keep a few of those. */
#pragma once

#include "common/base/list.h"
#include "trainers/click/ranking.h"
#include "trainers/click/seen_pairs.h"
#include "trainers/click/value_list.h"

#include <pthread.h>

/* It doesn't change once it is kept. */
typedef struct {
    gb_value_list candidates;
    gb_ranking ranking;
    gb_seen_pairs seen;
    float *blank; /* the half of the columns that nobody fills, as missing cells */
    uint64_t key;
    atomic_size_t owners;
} gb_shortlist;

gb_shortlist *gb_shortlist_new(size_t dim);
/* The last owner frees it. */
void gb_shortlist_release(gb_shortlist **listp);

typedef struct {
    pthread_mutex_t lock;
    gb_list items; /* the one used last is at the end */
} gb_shortlists;

/* NULL if there is none. Otherwise the caller becomes an owner. */
gb_shortlist *gb_shortlists_find(gb_shortlists *kept, uint64_t key);
void gb_shortlists_keep(gb_shortlists *kept, uint64_t key, gb_shortlist *list);
void gb_shortlists_clear(gb_shortlists *kept);
