/* Turns one JSON object into sparse features, with the keys that LIBSVM and Vowpal Wabbit files
 * give them: {"7": 0.5, "colour": "red", "user": {"age": 31}, "ad": ["shoes", "sale"]}. */
#pragma once

#include "formats/tabular/row_format.h"

typedef struct gb_json_features gb_json_features;

gb_json_features *gb_json_features_new(void);
void gb_json_features_destroy(gb_json_features **featuresp);

/* The example lasts until the next call. A fault is one of the last row of `file`. */
gb_status gb_json_features_parse(gb_json_features *features, gb_view object, gb_row_file *file,
                                 gb_example *example, gb_error *err);
