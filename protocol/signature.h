/* What the merger knows of a parameter-server function (PSF): enough to check a call before any
 * shard sees it and to merge the shards' partial results. Shards send their signatures when they
 * register, so the merger needs no code for a function, built in or from a plugin. */
#pragma once

#include "protocol/layout.h"

typedef enum {
    GB_PSF_WRITES = 1 << 0,
    /* Clients may call it on the shards. Any other function that writes goes through the merger. */
    GB_PSF_DIRECT = 1 << 1,
} gb_psf_flag;

/* `functions` is a list of signatures as a shard sent it. Refuses one that is not well formed. */
gb_status gb_signatures_check(gb_node functions, gb_error *err);

/* The signature of that name in a checked list, or an absent node. */
gb_node gb_signature_find(gb_node functions, const char *name);

bool gb_signature_has(gb_node signature, gb_psf_flag flag);

/* Checks a `psf` request (function, args) against what each shard of the matrix can run;
 * `functions` has a checked list for each part. Refuses by name a function that some shard lacks or
 * has in another version. Then completes the request in place, so that every shard can be sent the
 * same fields: a random function without a seed gets `seed`. */
gb_status gb_psf_prepare(gb_node request, const gb_layout *layout, const gb_node *functions,
                         uint64_t seed, gb_error *err);

/* Merges the replies of all parts, in the order of the parts, into the field `result`. */
gb_status gb_psf_merge(gb_node signature, gb_node request, const gb_layout *layout,
                       const gb_node *partials, gb_node reply, gb_error *err);
