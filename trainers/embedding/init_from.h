/* --init-from for word2vec and LINE. The file is read more than once, so its vectors are never in
 * memory: first for its names and settings, and last into the cluster. */
#pragma once

#include "trainers/embedding/rate_shares.h"
#include "trainers/embedding/store.h"

/* Reads the names, unless there is no --init-from. Each of the kind's flags that was not given
 * takes the value that the model was trained with. Refuses another kind of model, --dim or --order.
 */
gb_status earlier_model_recall(training *run, gb_lexicon *names, gb_history *history,
                               gb_error *err);

/* `names` are the new model's. */
gb_status earlier_model_load(training *run, const gb_lexicon *names, vector_store *store,
                             gb_error *err);
