#include "trainers/mlp/rowwise.h"

#include "common/base/memory.h"
#include "common/system/cpu.h"

enum { LANES = 8, TILE_ROWS = 3, TILE_COLS = 4 };

typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

/* A tile at the edge repeats its last row or column, so all sums are made by the same code. */
GB_INLINE void multiply_tile(gb_factor a, gb_factor b, size_t row, size_t col, float *product)
{
    const size_t inner = a.cols, whole = inner / LANES * LANES;
    const float *left[TILE_ROWS], *right[TILE_COLS];
    for (size_t i = 0; i < TILE_ROWS; i++)
        left[i] = a.values + GB_MIN(row + i, a.rows - 1) * inner;
    for (size_t j = 0; j < TILE_COLS; j++)
        right[j] = b.values + GB_MIN(col + j, b.rows - 1) * inner;
    lanes sums[TILE_ROWS][TILE_COLS] = {0};
    for (size_t k = 0; k < whole; k += LANES)
        for (size_t i = 0; i < TILE_ROWS; i++)
            for (size_t j = 0; j < TILE_COLS; j++)
                sums[i][j] += *(const lanes *)(left[i] + k) * *(const lanes *)(right[j] + k);
    /* A product of floats is exact in a double, so fusing it with the addition changes nothing. */
    for (size_t i = 0; i < TILE_ROWS; i++) {
        for (size_t j = 0; j < TILE_COLS; j++) {
            const lanes own = sums[i][j];
            double sum =
                ((own[0] + own[4]) + (own[2] + own[6])) + ((own[1] + own[5]) + (own[3] + own[7]));
            for (size_t k = whole; k < inner; k++)
                sum += (double)left[i][k] * right[j][k];
            if (row + i < a.rows && col + j < b.rows)
                product[(row + i) * b.rows + col + j] += (float)sum;
        }
    }
}

GB_INLINE void multiply(gb_factor a, gb_factor b, float *product)
{
    for (size_t col = 0; col < b.rows; col += TILE_COLS)
        for (size_t row = 0; row < a.rows; row += TILE_ROWS)
            multiply_tile(a, b, row, col, product);
}
GB_FOR_EACH_ISA(void, multiply, (gb_factor a, gb_factor b, float *product),
                multiply(a, b, product));

void gb_rowwise_multiply(gb_factor a, gb_factor b, float *product)
{
    multiply_by_isa[gb_cpu_isa()](a, b, product);
}
