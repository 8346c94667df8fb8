#include "cli/matrix_file.h"

bool matrix_block_next(matrix_block *block, uint64_t rows, uint64_t cols)
{
    block->col += block->cols;
    if (block->col == cols) {
        block->col = 0;
        block->row += block->rows;
    }
    block->cols = GB_MIN(cols - block->col, BLOCK_ELEMENTS);
    block->rows = GB_MIN(rows - block->row, GB_MAX(BLOCK_ELEMENTS / cols, 1));
    return block->rows > 0;
}

gb_cells matrix_block_cells(matrix_block block, uint64_t *indices)
{
    for (size_t i = 0; i < block.rows; i++)
        indices[i] = block.row + i;
    return (gb_cells){indices, block.rows, NULL, block.col, block.cols};
}
