/* A block of a matrix product, by tiles or by dot products. ext/cpu/_gemm/serial.pyx chooses, and cuts the blocks. */
#ifndef PYDL_GEMM_H
#define PYDL_GEMM_H

#include "tiles.h"
#include "transpose.h"

/* Of nearly equal height: a last strip of one or two rows runs at half speed. */
typedef struct {
    ptrdiff_t count, height, taller; /* The first `taller` have one more row. */
} Strips;

INLINE Strips strips_of(ptrdiff_t rows, const int most) {
    const ptrdiff_t count = (rows + most - 1) / most;
    return (Strips){count, rows / count, rows % count};
}

/* With a `direction` of -1, each sum takes its terms from the last to the first. */
INLINE void multiply_tiles(const Product *p, const void *packed_b, Lookahead *ahead, const int direction) {
    if (p->m == 0) return;
    const TileLayout layout = {
        .k = p->k,
        .a_row = p->a_row,
        .a_column = direction * p->a_column,
        .b_row = direction * (packed_b ? TILE_COLUMNS : p->b_row),
        .b_panel = packed_b ? TILE_COLUMNS * p->k : TILE_COLUMNS,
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

static void multiply_block(const Product *p, const void *packed_b, Lookahead *ahead) {
    multiply_tiles(p, packed_b, ahead, 1);
}

static void multiply(const Product *p, const void *packed_b) { multiply_tiles(p, packed_b, NULL, 1); }

static void multiply_backwards(const Product *p, const void *packed_b) {
    enum { WIDTH = WIDE_VECTORS * LANES };
    Product group = *p;
    for (ptrdiff_t column = (p->n - 1) / WIDTH * WIDTH; column >= 0; column -= WIDTH) {
        group.n = smaller(WIDTH, p->n - column), group.c = p->c + column * sizeof(real);
        group.bias = p->bias ? p->bias + column * sizeof(real) : NULL;
        multiply_tiles(&group, (const real *)packed_b + column * p->k, NULL, -1);
    }
}

/* c (rows, columns) as dot products along k, for one column or four. */
INLINE void dot_tile(const int rows, const int columns, const Product *p, ptrdiff_t row, ptrdiff_t column) {
    const real *a = (const real *)p->a + row * p->a_row, *b = (const real *)p->b + column * p->b_column;
    vec sums[2][4];
    UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int j = 0; j < columns; j++) sums[r][j] = splat(0);
    FOR_VECTORS(p->k, {
        UNROLLED for (int j = 0; j < columns; j++) {
            vec down = load(b + j * p->b_column + i, n);
            UNROLLED for (int r = 0; r < rows; r++) sums[r][j] += load(a + r * p->a_row + i, n) * down;
        }
    });
    UNROLLED for (int r = 0; r < rows; r++) {
        real totals[4], *c = (real *)p->c + (row + r) * p->c_row + column;
        const real *start = p->accumulate ? c : p->bias ? (const real *)p->bias + column : NULL;
        if (columns == 4) sum_lanes_of_four(totals, sums[r]);
        else totals[0] = sum_lanes(sums[r][0]);
        if (start) UNROLLED for (int j = 0; j < columns; j++) totals[j] += start[j];
        memcpy(c, totals, columns * sizeof(real));
    }
}

INLINE void dot_columns(const int columns, const Product *p, ptrdiff_t column) {
    ptrdiff_t row = 0;
    for (; row + 2 <= p->m; row += 2) dot_tile(2, columns, p, row, column);
    if (row < p->m) dot_tile(1, columns, p, row, column);
}

static void dot_rows(const Product *p) {
    ptrdiff_t column = 0;
    for (; column + 4 <= p->n; column += 4) dot_columns(4, p, column);
    for (; column < p->n; column++) dot_columns(1, p, column);
}

#endif
