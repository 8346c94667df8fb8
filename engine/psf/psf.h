/* The parameter-server functions that a shard can run on its slices. */
#pragma once

#include "engine/matrix/slice.h"
#include "protocol/signature.h"

#include <stdio.h>

typedef struct gb_psf_table gb_psf_table;

/* Holds the built-in functions. */
gb_psf_table *gb_psf_table_new(void);
void gb_psf_table_destroy(gb_psf_table **tablep);

/* Adds the functions of a shared object (gradbus/plugin.h), or none if it fails. Ask for the
 * signatures after the last plugin. */
gb_status gb_psf_table_load_plugin(gb_psf_table *table, const char *path, gb_error *err);

/* The list of signatures, which lives as long as the table. */
gb_node gb_psf_table_signatures(const gb_psf_table *table);
/* NULL if there is no such function. */
const gb_signature *gb_psf_table_find(const gb_psf_table *table, const char *name);

/* Checks a `psf` request, which anyone may have sent, runs it on the slice, and puts the partial
 * result into `reply`. A call that fails changes nothing. A `legacy` one is from a journal
 * of 1.0.0, and keeps the meaning that it had. */
gb_status gb_psf_run(gb_psf_table *table, gb_slice *slice, gb_node request, bool legacy,
                     gb_node reply, gb_error *err);

typedef struct {
    gb_array rows; /* with no data for the single `row` */
    uint64_t row;
    bool written; /* or it may be, if the function writes */
} gb_psf_operand;

/* The only rows that the request would use. Returns how many there are, or 0 if it may use any. */
size_t gb_psf_operands(const gb_psf_table *table, const gb_slice *slice, gb_node request,
                       gb_psf_operand operands[GB_MAX_ARGS]);

/* After a call that has written: if it ran a plugin or the C library's mathematics, whose results
 * may depend on the machine, returns that function's name and a digest of the call's rows. */
const char *gb_psf_digest_if_inexact(const gb_psf_table *table, const gb_slice *slice,
                                     gb_node request, uint64_t *digest);
/* The names and versions of the plugins' functions, as text. The caller frees it. */
char *gb_psf_table_list_plugins(const gb_psf_table *table);

/* Prints the reference of a list of signatures, as plain text of 80 columns. */
void gb_signatures_print(gb_node functions, FILE *out);
