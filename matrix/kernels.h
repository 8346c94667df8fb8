/* The loops over runs of values, for each dtype and instruction set. All sets give the same bits:
 * none fuses a multiply and an add, and sums add up in the same order. */
#pragma once

#include "common/cpu.h"
#include "common/random.h"
#include "protocol/total.h"

/* The rows that one function may name. */
#define GB_MAX_OPERANDS 8
/* Up to this many values, a kernel's integer sums can't overflow. */
#define GB_MAX_SUMMED (1 << 16)

/* One value of any matrix dtype, in the low bytes. The rest of `bits` is zero. */
typedef union {
    uint64_t bits;
    float float32;
    double float64;
    int32_t int32;
    int64_t int64;
} gb_element;

/* `number` must be one that the dtype can hold. */
gb_element gb_element_of(gb_number number, gb_dtype dtype);
gb_number gb_element_number(gb_element element, gb_dtype dtype);

/* The same columns of some rows. An output is either an input or apart from all of them. */
typedef struct {
    size_t count;
    const void *in[GB_MAX_OPERANDS];
    void *out[GB_MAX_OPERANDS];
    const uint64_t *cols; /* or NULL for the columns from `first` */
    uint64_t first;
    gb_element a, b;
    gb_random random;
    const void *context;
} gb_block;

static inline uint64_t gb_block_col(const gb_block *block, size_t i)
{
    return block->cols ? block->cols[i] : block->first + i;
}

/* out[0] = f(in[0], in[1], in[2], a) */
typedef enum {
    GB_OP_COPY,
    GB_OP_ADD,
    GB_OP_MAX,
    GB_OP_MIN,
    GB_OP_SUB,
    GB_OP_MUL,
    GB_OP_AXPY,
    GB_OP_MUL_ADD,
    GB_OP_WHERE,
    GB_OP_FILL,
    GB_OP_ADD_S,
    GB_OP_SUB_S,
    GB_OP_MUL_S,
    GB_OP_POW,
    GB_OP_SOFT_THRESHOLD,
    GB_OP_ABS,
    GB_OP_SIGNUM,
    GB_OP_CEIL,
    GB_OP_FLOOR,
    GB_OP_ROUND,
    GB_OP_ADD_INDEX,
    GB_OP_INTERLEAVE2,
    GB_OP_INTERLEAVE3,
    GB_OP_UNIFORM, /* in [a, b) */
    /* For floats only. */
    GB_OP_NORMAL, /* mean a, deviation b */
    GB_OP_DIV,
    GB_OP_DIV_S,
    GB_OP_SQRT,
    GB_OP_EXP,
    GB_OP_EXPM1,
    GB_OP_LOG,
    GB_OP_LOG10,
    GB_OP_LOG1P,
    GB_OPS,
} gb_op;

typedef enum {
    GB_SUM_VALUES,
    GB_SUM_ABS,
    GB_SUM_SQUARES, /* a float, whatever the dtype */
    GB_SUM_PRODUCTS,
    GB_SUM_NONZERO,
    GB_SUM_UNEQUAL,
    GB_SUMS,
} gb_sum_op;

/* Both are NaN if any value is. */
typedef struct {
    gb_number least, most;
} gb_range;

typedef void gb_kernel(const gb_block *block);

typedef struct {
    gb_kernel *map[GB_OPS];
    gb_total (*sum[GB_SUMS])(const gb_block *block);
    /* Of one value or more. */
    gb_range (*range)(const gb_block *block);
    gb_range (*abs_range)(const gb_block *block);
    /* The lowest column that holds `a`, which may be NaN. */
    uint64_t (*locate)(const gb_block *block);
    /* to[i] = from[at[i] - first], or `absent` where at[i] is UINT64_MAX. */
    void (*gather)(void *to, const void *from, const uint64_t *at, uint64_t first, size_t count,
                   gb_element absent);
    /* Writes from[i] to to[at[i] - first], one after another. `op` is at most GB_OP_MIN. */
    void (*scatter)(gb_op op, void *to, const void *from, const uint64_t *at, uint64_t first,
                    size_t count);
} gb_kernels;

const gb_kernels *gb_kernels_for(gb_isa isa, gb_dtype dtype);
