/* Gives rows to the words or nodes of an input that was read in parts:
 *
 *  1. The task of each part numbers its own names, and deals them into buckets by their hash.
 *  2. A task for each bucket adds up what the parts counted, and ranks the names to keep.
 *  3. The command merges those rankings into the model's rows.
 *  4. A task for each part learns the rows of its own numbers.
 *
 * The rows don't depend on the parts. Those to be trained come first, heaviest first and by their
 * bytes among equals. Then come the names that only an earlier model has, in its order. */
#pragma once

#include "formats/vectors/lexicon.h"
#include "trainers/trainer.h"

/* A name's weight, which ranks it, and one more measure that the kind wants back. */
typedef struct {
    double weight, other;
} name_measures;

/* Besides its count, a name may have some figures, which start as zeros. */
typedef struct {
    size_t figures; /* at most 16 */
    /* Adds one part's to the rest, in a way that doesn't depend on their order. */
    gb_status (*merge)(uint64_t *sum, const uint64_t *part, const char *name, gb_error *err);
    /* It may add to the task's `result`. Without it, a name weighs its count. */
    name_measures (*measure)(const uint64_t *figures, const char *name, gb_node result);
} name_rules;

/* For the settings of step 1. */
void names_plan(const training *run, gb_node settings);

/* Step 1. `figures` may be NULL, and otherwise fills them for a number. */
typedef void name_figures(const void *context, uint32_t id, uint64_t *figures);
gb_status names_deal(const stage_task *given, const gb_vocabulary *names, const name_rules *rules,
                     name_figures *figures, const void *context, gb_error *err);

/* Step 2, for the kind's stage of this name. */
#define NAMES_STAGE "names"
gb_status names_rank(const stage_task *given, const name_rules *rules, gb_error *err);

/* Start with zeros. */
typedef struct {
    gb_lexicon lexicon; /* its counts include the earlier model's */
    uint32_t trained;
    uint64_t *counts;                 /* in the input, by trained row */
    name_measures *measures;          /* likewise */
    uint64_t distinct, highest_count; /* of all in the input */
    gb_msg *settings;                 /* for step 4, to which the kind may add */
    gb_msg *results;                  /* its "each" lists those of step 2 */
} name_rows;

/* Steps 2 and 3. `min_count` is for names that the earlier model lacks. */
gb_status names_number(training *run, uint64_t parts, uint64_t min_count, const gb_lexicon *earlier,
                       name_rows *rows, gb_error *err);
void name_rows_release(name_rows *rows);

/* Step 4: a row for each of the part's numbers below `*count`, or GB_NO_WORD for one that is left
 * out, as all from `*count` on are. There is room for two more. The caller frees them. */
gb_status names_of_part(const stage_task *given, uint32_t **rows, uint32_t *count, gb_error *err);
/* After it. */
void names_remove_drafts(training *run);
