/* A block of a matrix product, by tiles. ext/cpu/_gemm/serial.pyx chooses, and cuts the blocks. */
#ifndef PYDL_GEMM_H
#define PYDL_GEMM_H

#include "tiles.h"

/* Of nearly equal height: a last strip of one or two rows runs at half speed. */
typedef struct {
    ptrdiff_t count, height, taller; /* The first `taller` have one more row. */
} Strips;

INLINE Strips strips_of(ptrdiff_t rows, const int most) {
    const ptrdiff_t count = (rows + most - 1) / most;
    return (Strips){count, rows / count, rows % count};
}

/* A packed panel has `panel_depth` rows. With a `direction` of -1, each sum takes its terms from last to first. */
INLINE void multiply_tiles(const Product *p, const void *packed_b, ptrdiff_t panel_depth, Lookahead *ahead,
                           const int direction) {
    if (p->m == 0) return;
    const TileLayout layout = {
        .k = p->k,
        .a_row = p->a_row,
        .a_column = direction * p->a_column,
        .b_row = direction * (packed_b ? TILE_COLUMNS : p->b_row),
        .b_panel = packed_b ? TILE_COLUMNS * panel_depth : TILE_COLUMNS,
        .c_row = p->c_row,
        .accumulate = p->accumulate,
        .ahead = ahead,
    };
    const real *a = (const real *)p->a, *b = packed_b ? packed_b : (void *)p->b;
    if (direction < 0) a -= (p->k - 1) * layout.a_column, b -= (p->k - 1) * layout.b_row;
    Strips strips = strips_of(p->m, TILE_ROWS);

    for (ptrdiff_t column = 0, width; column < p->n; column += width) {
        const ptrdiff_t left = p->n - column;
        const Tile *tiles;
        const ptrdiff_t vectors = smaller(left / LANES, WIDE_VECTORS);
        if (p->m == 1 && vectors >= 3) tiles = row_tiles[vectors], width = vectors * LANES;
        else if (p->m == 2 && vectors >= WIDE_VECTORS / 2) tiles = two_row_tiles, width = WIDE_VECTORS / 2 * LANES;
        else if (left >= TILE_COLUMNS) tiles = panel_tiles_for(&layout), width = TILE_COLUMNS;
        else if (TILE_VECTORS > 3 && vectors == 3) tiles = triple_tiles, width = 3 * LANES;
        else if (TILE_VECTORS > 2 && vectors == 2) tiles = double_tiles, width = 2 * LANES;
        else if (left >= LANES) tiles = vector_tiles, width = LANES;
        else tiles = ragged_tiles, width = left;
        if (width <= LANES) strips = strips_of(p->m, TALL_ROWS); /* Only such columns can follow. */
        const real *panel = b + column / TILE_COLUMNS * layout.b_panel + column % TILE_COLUMNS;
        const real *bias = p->bias ? (const real *)p->bias + column : NULL;
        real *c = (real *)p->c + column;
        const ptrdiff_t row = strips.taller * (strips.height + 1), others = strips.count - strips.taller;
        if (strips.taller > 0) tiles[strips.height + 1](&layout, strips.taller, a, panel, c, bias, (int)width);
        tiles[strips.height](&layout, others, a + row * p->a_row, panel, c + row * p->c_row, bias, (int)width);
    }
}

#endif
