/* A survey, for the parts of a file, which can't see its start. */
#pragma once

#include "formats/tabular/csv_survey.h"

void gb_csv_layout_write(const gb_row_file *file, const gb_csv_survey *survey, gb_node map);
gb_status gb_csv_layout_read(gb_node map, gb_row_file *file, gb_csv_survey *survey, gb_error *err);
