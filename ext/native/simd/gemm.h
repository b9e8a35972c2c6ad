/* Matrix-product micro-kernels. Blocking for the caches and the choice of kernel are in ext/cpu/products.pyx. */
#ifndef PYDL_GEMM_H
#define PYDL_GEMM_H

#include "../blocks.h"
#include "transpose.h"

/* A tile's sums, one row of b and one element of a fill the registers: there are 16 of them, or 32. */
#define TILE_ROWS 6
#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif
#define TILE_COLUMNS (TILE_VECTORS * LANES)
#define WIDE_VECTORS 8 /* Independent sums needed to hide the latency of a multiply-add. */
#define TALL_ROWS 8    /* The same, for a tile of one vector. */

/* A core that runs two threads is short of instructions before it is short of multipliers. With 12 sums, counting and
   stepping are an eighth of a term's instructions, so whole panels take several terms in each turn of their loop. */
#if FLOAT_AVX2
#define TERMS_PER_TURN 4
#else
#define TERMS_PER_TURN 1
#endif

INLINE void fetch_some(Lookahead *ahead) {
    const ptrdiff_t runs = smaller(ahead->runs, ahead->runs_per_stretch), stride = ahead->stride;
    const ptrdiff_t last = ahead->run_bytes - 1;
    const char *start = ahead->start;
    for (ptrdiff_t run = 0; run < runs; run++, start += stride) {
        for (ptrdiff_t byte = 0; byte < last; byte += LINE_BYTES) __builtin_prefetch(start + byte, 0, 2);
        __builtin_prefetch(start + last, 0, 2); /* A run that starts inside a line may end in one more. */
    }
    ahead->start = start, ahead->runs -= runs;
}

/* What stays the same for every tile of a product. A panel is TILE_COLUMNS columns of b. */
typedef struct {
    ptrdiff_t k, a_row, a_column, b_row, b_panel, c_row;
    int accumulate;
    Lookahead *ahead;
} TileLayout;

typedef vec Sums[TALL_ROWS][WIDE_VECTORS];

/* One term of every sum: element `at` of each of the rows `a`, times a row of b. */
INLINE void add_term(const int rows, const int vectors, const int n, const int terms_per_turn, Sums sums,
                     const real *const *a, ptrdiff_t at, const real *b, ptrdiff_t b_panel) {
    vec across[WIDE_VECTORS];
    UNROLLED for (int j = 0; j < vectors; j++)
        across[j] = load(b + j / TILE_VECTORS * b_panel + j % TILE_VECTORS * LANES, n);
    UNROLLED for (int i = 0; i < rows; i++) {
        const vec element = splat(a[i][at]);
        UNROLLED for (int j = 0; j < vectors; j++)
            sums[i][j] = terms_per_turn > 1 ? add_in_place(sums[i][j], element, across[j])
                                            : sums[i][j] + element * across[j];
    }
}

/* c (rows, vectors * LANES) from a (rows, k) and b; only `n` lanes of each vector are in use.
   Unless `known_a_column` is 0, it is the layout's, and b is packed. */
INLINE void tile(const int rows, const int vectors, const int n, const int known_a_column, const TileLayout *layout,
                 const real *a, const real *b, real *c, const real *bias) {
    const int terms_per_turn = vectors == TILE_VECTORS && rows > 2 ? TERMS_PER_TURN : 1;
    const ptrdiff_t a_row = layout->a_row, a_column = known_a_column ? known_a_column : layout->a_column;
    const ptrdiff_t b_row = known_a_column ? TILE_COLUMNS : layout->b_row, b_panel = layout->b_panel;
    const ptrdiff_t c_row = layout->c_row;
    Sums sums;
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int j = 0; j < vectors * LANES; j += LINE_BYTES / sizeof(real))
            __builtin_prefetch(c + i * c_row + j, 1);
        UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = splat(0);
    }
    for (ptrdiff_t depth = layout->k, left; depth > 0;) {
        left = depth;
        for (Lookahead *ahead = layout->ahead; ahead; ahead = ahead->also) {
            if (ahead->runs <= 0) continue;
            fetch_some(ahead);
            left = smaller(depth, STRETCH_BYTES / (TILE_COLUMNS * sizeof(real)));
        }
        const real *starts[TALL_ROWS];
        UNROLLED for (int i = 0; i < rows; i++) {
            starts[i] = a + i * a_row;
            if (terms_per_turn > 1) CONCEAL(starts[i]);
        }
        depth -= left, a += left * a_column;
        ptrdiff_t at = 0;
        for (; terms_per_turn > 1 && left >= terms_per_turn; left -= terms_per_turn)
            UNROLLED for (int term = 0; term < terms_per_turn; term++, at += a_column, b += b_row) {
                add_term(rows, vectors, n, terms_per_turn, sums, starts, at, b, b_panel);
                if (!known_a_column) CONCEAL(at);
                if (!known_a_column) CONCEAL(b);
            }
        for (; left > 0; left--, at += a_column, b += b_row)
            add_term(rows, vectors, n, terms_per_turn, sums, starts, at, b, b_panel);
    }
    if (terms_per_turn > 1) CONCEAL(c);
    const int accumulate = layout->accumulate;
    UNROLLED for (int i = 0; i < rows; i++, c += c_row) {
        const real *start = accumulate ? c : bias;
        UNROLLED for (int j = 0; j < vectors; j++)
            store(c + j * LANES, start ? sums[i][j] + load(start + j * LANES, n) : sums[i][j], n);
    }
}

/* `count` tiles, at least one, each below the last. */
typedef void (*Tile)(const TileLayout *, ptrdiff_t count, const real *a, const real *b, real *c, const real *bias,
                     int lanes);

#define DEFINE_STRIDED_TILE(name, rows, vectors, n, a_column)                                          \
    static void name(const TileLayout *layout, ptrdiff_t count, const real *a, const real *b, real *c, \
                     const real *bias, int lanes) {                                                    \
        (void)lanes;                                                                                   \
        do {                                                                                           \
            tile(rows, vectors, n, a_column, layout, a, b, c, bias);                                   \
            a += rows * layout->a_row, c += rows * layout->c_row;                                      \
        } while (--count > 0);                                                                         \
    }
#define DEFINE_TILE(name, rows, vectors, n) DEFINE_STRIDED_TILE(name, rows, vectors, n, 0)
#define DEFINE_TILES(rows)                                                             \
    DEFINE_TILE(panel_tile_##rows, rows, TILE_VECTORS, LANES)                          \
    DEFINE_STRIDED_TILE(contiguous_tile_##rows, rows, TILE_VECTORS, LANES, 1)          \
    DEFINE_STRIDED_TILE(gathered_tile_##rows, rows, TILE_VECTORS, LANES, BLOCK_ROWS)   \
    DEFINE_TILE(triple_tile_##rows, rows, 3, LANES)                                    \
    DEFINE_TILE(double_tile_##rows, rows, 2, LANES)                                    \
    DEFINE_TILE(vector_tile_##rows, rows, 1, LANES)                                    \
    DEFINE_TILE(ragged_tile_##rows, rows, 1, lanes)
DEFINE_TILES(1)
DEFINE_TILES(2)
DEFINE_TILES(3)
DEFINE_TILES(4)
DEFINE_TILES(5)
DEFINE_TILES(6)
DEFINE_TILE(vector_tile_7, 7, 1, LANES)
DEFINE_TILE(vector_tile_8, 8, 1, LANES)
DEFINE_TILE(ragged_tile_7, 7, 1, lanes)
DEFINE_TILE(ragged_tile_8, 8, 1, lanes)
DEFINE_TILE(two_row_tile, 2, WIDE_VECTORS / 2, LANES)
DEFINE_TILE(row_tile_3, 1, 3, LANES)
DEFINE_TILE(row_tile_4, 1, 4, LANES)
DEFINE_TILE(row_tile_5, 1, 5, LANES)
DEFINE_TILE(row_tile_6, 1, 6, LANES)
DEFINE_TILE(row_tile_7, 1, 7, LANES)
DEFINE_TILE(row_tile_8, 1, WIDE_VECTORS, LANES)

#define BY_ROWS(kind) NULL, kind##_1, kind##_2, kind##_3, kind##_4, kind##_5, kind##_6
static const Tile panel_tiles[] = {BY_ROWS(panel_tile)}, two_row_tiles[] = {[2] = two_row_tile};
static const Tile contiguous_tiles[] = {BY_ROWS(contiguous_tile)}, gathered_tiles[] = {BY_ROWS(gathered_tile)};
static const Tile triple_tiles[] = {BY_ROWS(triple_tile)}, double_tiles[] = {BY_ROWS(double_tile)};
static const Tile vector_tiles[] = {BY_ROWS(vector_tile), vector_tile_7, vector_tile_8};
static const Tile ragged_tiles[] = {BY_ROWS(ragged_tile), ragged_tile_7, ragged_tile_8};
/* By the number of vectors, and then like the others by the number of rows. */
static const Tile row_tiles[][2] = {[3] = {NULL, row_tile_3}, {NULL, row_tile_4}, {NULL, row_tile_5},
                                    {NULL, row_tile_6},       {NULL, row_tile_7}, {NULL, row_tile_8}};

/* Those for whole panels. With constant strides, the terms of one turn share their pointers. */
INLINE const Tile *panel_tiles_for(const TileLayout *layout) {
    if (TERMS_PER_TURN == 1 || layout->b_row != TILE_COLUMNS) return panel_tiles;
    return layout->a_column == 1 ? contiguous_tiles : layout->a_column == BLOCK_ROWS ? gathered_tiles : panel_tiles;
}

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
