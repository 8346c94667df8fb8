/* The columns that a table keeps in the names of its folders, as in country=DE/day=7/part-0.csv. */
#pragma once

#include "formats/tabular/row_format.h"

/* Those of one file. Start with zeros. */
typedef struct {
    gb_profile *profiles;
    gb_view *values; /* padded; empty for a null */
    size_t count;
} gb_folder_columns;

void gb_folder_columns_take(gb_folder_columns *folders, const gb_source *source);
void gb_folder_columns_release(gb_folder_columns *folders);

/* Drops those that the file has itself, and all if it is a list without a header. */
void gb_folder_columns_yield(gb_folder_columns *folders, const gb_row_file *file);

/* Counts the values that they have among these files, or else their own. */
void gb_folder_columns_profile(gb_folder_columns *folders, gb_sources sources,
                               const gb_read_options *options);

/* A view of `columns` without the folders' at their end. */
gb_columns gb_folder_columns_strip(const gb_folder_columns *folders, const gb_columns *columns);

/* As the field "folders" of `map`. */
void gb_folder_columns_write(const gb_folder_columns *folders, gb_node map);
gb_status gb_folder_columns_read(gb_node map, gb_folder_columns *folders, gb_error *err);
