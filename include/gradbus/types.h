/* The status codes and data types that all of gradbus shares.
 *
 * Callers allocate the structs of these headers, so their layouts never change. Those of options
 * grow through their `extension`, so zero the fields that you don't set. Enums grow at the end. */
#ifndef GRADBUS_TYPES_H
#define GRADBUS_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GB_API __attribute__((visibility("default")))

/* docs/reference/protocol.md explains each code. Take one that you don't know for GB_FAILED. */
typedef enum {
    GB_OK,
    GB_MALFORMED,
    GB_UNSUPPORTED_VERSION,
    GB_UNKNOWN_OP,
    GB_UNKNOWN_FUNCTION,
    GB_INVALID_ARGUMENT,
    GB_OUT_OF_RANGE,
    GB_SHAPE_MISMATCH,
    GB_NOT_FOUND,
    GB_ALREADY_EXISTS,
    GB_UNSUPPORTED,
    GB_OVERFLOW,
    GB_LIMIT_EXCEEDED,
    GB_OUT_OF_MEMORY,
    GB_WRONG_CLUSTER,
    GB_SESSION_EXPIRED,
    GB_DATA_LOST,
    GB_SEQUENCE_GAP,
    GB_STALE_MAP,
    GB_UNAVAILABLE,
    GB_DISK_FULL,
    GB_IO_ERROR,
    GB_TIMEOUT,
    GB_INTERRUPTED,
    GB_FAILED,
    GB_PERMISSION_DENIED,
    GB_NOT_MEMBER,
    GB_MOVED,
} gb_status;

/* A failing call fills this in: a code for programs and a sentence for people. */
typedef struct {
    gb_status code;
    char text[508];
} gb_error;

/* Matrices hold the first four types. The others only carry arrays in messages. */
typedef enum {
    GB_FLOAT32,
    GB_FLOAT64,
    GB_INT32,
    GB_INT64,
    GB_UINT8,
    GB_UINT32,
    GB_UINT64,
    GB_BFLOAT16,
    GB_FLOAT16,
} gb_dtype;

typedef struct {
    gb_dtype dtype;
    bool sparse;
    uint64_t rows;
    uint64_t cols; /* 0 in a sparse matrix stands for all 2^64 */
} gb_shape;

/* Some rows by some columns of a matrix. Their values are always in row-major order. */
typedef struct {
    const uint64_t *rows;
    size_t row_count;
    const uint64_t *cols; /* NULL for the `col_count` columns from `start`; dense matrices only */
    uint64_t start;
    size_t col_count;
} gb_cells;

/* How a write combines its values with those in the cells. */
typedef enum { GB_WRITE_SET, GB_WRITE_INCREMENT, GB_WRITE_MAX, GB_WRITE_MIN } gb_write;

/* The code as it is spelled on the wire, such as "not_found". */
GB_API const char *gb_status_name(gb_status code);

#ifdef __cplusplus
}
#endif

#endif
