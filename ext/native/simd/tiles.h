/* The innermost loops of a matrix product: a tile of the result, summed in registers. */
#ifndef PYDL_TILES_H
#define PYDL_TILES_H

#include "../blocks.h"
#include "vector.h"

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
        if (ahead->is_for_writing) {
            fetch_to_write((char *)start, last + 1);
            continue;
        }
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
        const vec element = splat_factor(a[i] + at);
        UNROLLED for (int j = 0; j < vectors; j++)
            sums[i][j] = terms_per_turn > 1 ? add_in_place(sums[i][j], element, across[j])
                                            : add_product(sums[i][j], element, across[j]);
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
            if (vectors > 1) CONCEAL(starts[i]); /* A tall tile has too few registers for a pointer to each row. */
        }
        depth -= left, a += left * a_column;
        ptrdiff_t at = 0;
        for (; terms_per_turn > 1 && left >= terms_per_turn; left -= terms_per_turn)
            UNROLLED for (int term = 0; term < terms_per_turn; term++, at += a_column, b += b_row) {
                add_term(rows, vectors, n, terms_per_turn, sums, starts, at, b, b_panel);
                if (known_a_column) continue;
                CONCEAL(at); /* Or each term's offsets would take registers of their own. */
                CONCEAL(b);
            }
        for (; left > 0; left--, at += a_column, b += b_row)
            add_term(rows, vectors, n, terms_per_turn, sums, starts, at, b, b_panel);
    }
    CONCEAL(c); /* Or the addresses that were prefetched would be kept all this time. */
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
#define DEFINE_TILES(rows)                                                           \
    DEFINE_TILE(panel_tile_##rows, rows, TILE_VECTORS, LANES)                        \
    DEFINE_STRIDED_TILE(contiguous_tile_##rows, rows, TILE_VECTORS, LANES, 1)        \
    DEFINE_STRIDED_TILE(gathered_tile_##rows, rows, TILE_VECTORS, LANES, BLOCK_ROWS) \
    DEFINE_TILE(triple_tile_##rows, rows, 3, LANES)                                  \
    DEFINE_TILE(double_tile_##rows, rows, 2, LANES)                                  \
    DEFINE_TILE(vector_tile_##rows, rows, 1, LANES)                                  \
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

#endif
