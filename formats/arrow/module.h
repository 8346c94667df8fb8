/* The module that links Apache Arrow's C++ libraries. It opens Parquet and Arrow files, and hands
 * their columns over in Arrow's C data interface. A struct's fields become columns such as
 * "user.age". */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The layout that Arrow's specification fixes, under the guard that it prescribes. */
#ifndef ARROW_C_DATA_INTERFACE
#define ARROW_C_DATA_INTERFACE
struct ArrowSchema {
    const char *format, *name, *metadata;
    int64_t flags, n_children;
    struct ArrowSchema **children, *dictionary;
    void (*release)(struct ArrowSchema *);
    void *private_data;
};

struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct ArrowArray **children, *dictionary;
    void (*release)(struct ArrowArray *);
    void *private_data;
};
#endif

typedef enum { GB_ARROW_PARQUET, GB_ARROW_IPC_FILE, GB_ARROW_IPC_STREAM } gb_arrow_container;

typedef struct {
    gb_arrow_container container;
    uint64_t size;
    bool (*read_at)(void *context, uint64_t offset, void *bytes, size_t size);
    void *context;
} gb_arrow_bytes;

typedef struct {
    const char *name;
    const char *type_name; /* for messages */
    struct ArrowSchema type;
    bool categories;   /* it was written from a dictionary */
    bool direct;       /* its values come from `next_texts`, and not in batches */
    bool spark_vector; /* a struct of type, size, indices and values */
} gb_arrow_column;

typedef struct {
    const gb_arrow_column *columns;
    size_t column_count;
    size_t groups;      /* row groups or record batches: one in a stream, or none if it is empty */
    const char *pandas; /* its JSON about the table, or NULL */
} gb_arrow_layout;

/* Laid out like Parquet's ByteArray. */
typedef struct {
    uint32_t size; /* or GB_ARROW_NULL */
    const char *data;
} gb_arrow_text;
#define GB_ARROW_NULL UINT32_MAX

typedef struct {
    size_t count;
    const gb_arrow_text *values; /* one for each row, unless there are indices */
    const uint32_t *indices;     /* into the values, or GB_ARROW_NULL */
    size_t new_values; /* how many values there are, if they differ from the last call's */
} gb_arrow_texts;

/* So many bytes may be loaded after a direct column's text. */
enum { GB_ARROW_PADDING = 64 };

typedef struct gb_arrow_file gb_arrow_file;

/* Calls return NULL, or else what went wrong, which lasts until the next call. */
typedef struct {
    const char *version; /* of gradbus */
    /* Gives a file to close even if it fails. The layout lasts as long as the file. */
    const char *(*open)(const gb_arrow_bytes *bytes, gb_arrow_file **file, gb_arrow_layout *layout);
    void (*close)(gb_arrow_file *file);
    uint64_t (*rows_before)(const gb_arrow_file *file, size_t group); /* 0 if unknown */
    /* Of a record batch in an Arrow file, whose first field it reads. Groups go in order from 0,
     * and `start` comes afterwards. */
    const char *(*count_rows)(gb_arrow_file *file, size_t group, uint64_t *rows);
    /* Begins to read the groups from `first` up to `end`. `used` has an entry for each column. */
    const char *(*start)(gb_arrow_file *file, const bool *used, size_t first, size_t end);
    /* A valid batch with a child for each used column that is not direct. Its `release` is NULL at
     * the end. */
    const char *(*next)(gb_arrow_file *file, struct ArrowArray *batch);
    /* One or more values of a direct column, which last until the next call for it. Most of the
     * time that Arrow takes to read text goes to copying, which this avoids. */
    const char *(*next_texts)(gb_arrow_file *file, size_t column, gb_arrow_texts *texts);
} gb_arrow_module;

#define GB_ARROW_MODULE_SYMBOL "gradbus_arrow_module"
