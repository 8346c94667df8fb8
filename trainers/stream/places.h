/* How far a stream has got in each of its files. It is stored in the notes of the model, as
 * docs/reference/formats.md says. */
#pragma once

#include "formats/tabular/chunks.h"
#include "trainers/click/key_set.h"

typedef struct {
    uint64_t key;    /* a hash of its name below the input's folder */
    uint64_t inode;  /* by which it is known after a rename; or 0 */
    uint64_t done;   /* a hash of the size and the version at which it was read to its end, or 0 */
    uint64_t failed; /* the same for the last that could not be read */
    uint64_t member; /* of an archive */
    gb_chunk_place at; /* in a binary format, the bytes are rows */
} file_place;

/* All zeros has none. */
typedef struct {
    gb_key_set keys;
    file_place *items;         /* by the keys' numbers */
    uint64_t latest;           /* the key of the one that was set last */
    bool has_latest, is_stale; /* the latter if the notes lack more than that one */
} file_places;

void places_clear(file_places *places);

/* NULL if there is none. They last until the next change. */
const file_place *places_find(const file_places *places, uint64_t key);
const file_place *places_find_inode(const file_places *places, uint64_t inode);
gb_status places_set(file_places *places, file_place place, gb_error *err);
/* Forgets the oldest files that are not `listed`, if there are thousands of those. */
gb_status places_prune(file_places *places, const gb_key_set *listed, gb_error *err);

/* Puts what has changed since the last call, or with `all` everything. */
void places_write(file_places *places, bool all, gb_node notes);
gb_status places_read(gb_node notes, file_places *places, gb_error *err);
