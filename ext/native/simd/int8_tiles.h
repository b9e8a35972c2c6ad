/* The int8 kernels, around the step in int8_quads.h. A row's result does not depend on the rows beside it. */
#ifndef PYDL_INT8_TILES_H
#define PYDL_INT8_TILES_H

#include "../fetch.h"
#include "int8_quads.h"

/* A tile has two registers for each of its vectors: the block's integer sums, and the total. */
#define TILE_ROWS (VECTOR_BYTES == 64 ? 6 : 3)
#define TILE_COLUMNS (VECTOR_BYTES == 64 ? 2 * PANEL_ROWS : PANEL_ROWS)
#define TILE_VECTORS (TILE_COLUMNS / LANES)
#define PANEL_VECTORS (PANEL_ROWS / LANES)
#define QUAD_BYTES (PANEL_ROWS * QUAD)
#define FETCHING_TILES 4 /* So many share the fetching of the next strip. */

/* An outlier coarsens only the step of its own block. */
typedef struct {
    int8_t inputs[BLOCK];
    float step;
} Block;

typedef struct {
    float offset;  /* What ZERO_CODE adds to every total. */
    float centred; /* The product with the centres. */
    float exact[MOST_EXACT];
    Block blocks[];
} RoundedRow;

static ptrdiff_t rounded_bytes(ptrdiff_t columns) {
    return sizeof(RoundedRow) + (columns + BLOCK - 1) / BLOCK * sizeof(Block);
}

/* Up to LANES blocks, of `count` inputs in all. Their steps come from one division, which no block waits for alone. */
INLINE void round_blocks(const Int8Weights *w, const float *x, ptrdiff_t start, ptrdiff_t count, Block *blocks,
                         vec *total, vec *centred) {
    const real to_integer = 0x1.8p23f; /* Adding it leaves the nearest integer in the low bits. */
    const int whole = (int)(count / BLOCK), used = whole + (count % BLOCK > 0);
    vec scaled[LANES][BLOCK / LANES];
    real bounds[LANES], steps[LANES], inverses[LANES];
    for (int b = 0; b < used; b++) {
        vec products = {0};
        UNROLLED for (int i = 0; i < BLOCK / LANES; i++) {
            const ptrdiff_t at = start + b * BLOCK + i * LANES, n = start + count - at;
#define SCALE(lanes)                                              \
    const vec given = load(x + at, lanes);                        \
    scaled[b][i] = given * load(w->column_scales + at, lanes);    \
    products += given * load(w->centres + at, lanes);
            if (b < whole) { SCALE(LANES) }
            else if (n > 0) { SCALE((int)smaller(n, LANES)) }
            else scaled[b][i] = splat(0);
        }
        bounds[b] = block_bound(scaled[b]), *centred += products;
    }
    const vec bound = load(bounds, used) + 0x1p-110f;
    store(steps, bound * (1.0f / LARGEST_INPUT), LANES), store(inverses, LARGEST_INPUT / bound, LANES);
    for (int b = 0; b < used; b++) {
        vec sum = {0};
        UNROLLED for (int i = 0; i < BLOCK / LANES; i++) {
            const vec shifted = scaled[b][i] * inverses[b] + to_integer;
            store_low_bytes(blocks[b].inputs + i * LANES, (mask)shifted);
            sum += shifted - to_integer;
        }
        blocks[b].step = steps[b];
        *total += sum * steps[b]; /* This and `centred` carry a NaN or an infinity into every result. */
    }
}

static void round_rows(const Int8Weights *weights, ptrdiff_t count, const float *x, ptrdiff_t x_row, char *rounded) {
    const Int8Weights w = *weights;
    for (; count > 0; count--, x += x_row, rounded += rounded_bytes(w.columns)) {
        RoundedRow *row = (RoundedRow *)rounded;
        vec total = {0}, centred = {0};
        for (ptrdiff_t start = 0; start < w.columns; start += LANES * BLOCK)
            round_blocks(&w, x, start, smaller(w.columns - start, LANES * BLOCK), row->blocks + start / BLOCK, &total,
                         &centred);
        row->offset = (SIGNS_CODES ? 0 : ZERO_CODE) * sum_lanes(total), row->centred = sum_lanes(centred);
        for (ptrdiff_t e = 0; e < w.exact_count; e++) row->exact[e] = x[w.exact_columns[e]];
    }
}

/* A single row reads each weight once, and should leave the caches to the code around it. On AMD's processors such a
   line waits in the second cache. Others may keep it in the first alone, and lose it before its turn. */
INLINE int can_fetch_for_one_use(void) {
#if defined(__x86_64__)
    return __builtin_cpu_is("amd");
#else
    return 0;
#endif
}

/* `next_panel` and `next_strip` are in bytes, and so is `pitch`, from a block to that of the next row. */
INLINE void add_block(const int rows, const int for_one_use, const int quads, vec totals[][TILE_VECTORS],
                      const uint8_t *codes, ptrdiff_t next_panel, ptrdiff_t next_strip, const char *blocks,
                      ptrdiff_t pitch) {
    mask sums[TILE_ROWS][TILE_VECTORS] = {0}, loaded[TILE_VECTORS];
    UNROLLED for (int quad = 0; quad < BLOCK / QUAD; quad++) {
        if (quad > 0 && quad >= quads) continue;
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
            const uint8_t *at = codes + v / PANEL_VECTORS * next_panel + quad * QUAD_BYTES;
            const void *ahead = (const void *)((uintptr_t)at + next_strip);
            if (rows == 1 && v % PANEL_VECTORS == 0)
                for_one_use ? __builtin_prefetch(ahead, 0, 0) : __builtin_prefetch(ahead, 0, 2);
            loaded[v] = load_codes(at + v % PANEL_VECTORS * VECTOR_BYTES);
        }
        UNROLLED for (int r = 0; r < rows; r++) {
            int32_t four;
            memcpy(&four, ((const Block *)(blocks + r * pitch))->inputs + quad * QUAD, QUAD);
            const mask inputs = four + (mask){0};
            UNROLLED for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = add_quad(sums[r][v], loaded[v], inputs, !quad);
        }
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        const vec step = splat(((const Block *)(blocks + r * pitch))->step);
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
            totals[r][v] = add_in_place(totals[r][v], sums_as_floats(sums[r][v]), step);
    }
}

/* What the tiles of one strip of TILE_COLUMNS results share. Those in [skipped, skipped + kept) are stored. */
typedef struct {
    vec scales[TILE_VECTORS], biases[TILE_VECTORS], is_live[TILE_VECTORS], exact[MOST_EXACT][TILE_VECTORS];
    const uint8_t *codes;
    ptrdiff_t next_panel, next_strip, quads, pitch, out_row, skipped, kept, exact_count;
} Strip;

/* Tile `number` of its strip. */
INLINE void tile(const int rows, const int for_one_use, const Strip *strip, const char *rounded, float *out,
                 ptrdiff_t number) {
    const ptrdiff_t pitch = strip->pitch, next_panel = strip->next_panel, next_strip = strip->next_strip;
    uintptr_t ahead = (uintptr_t)strip->codes + next_strip + number % FETCHING_TILES * (next_strip / FETCHING_TILES);
    const uint8_t *codes = strip->codes, *end = codes + strip->quads / (BLOCK / QUAD) * (BLOCK * PANEL_ROWS);
    const char *blocks = rounded + sizeof(RoundedRow);
    vec totals[TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int r = 0; r < rows; r++) {
        fetch_to_write((char *)(out + r * strip->out_row), 1);
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
            totals[r][v] = splat(-((const RoundedRow *)(rounded + r * pitch))->offset);
    }
    for (; codes < end; codes += BLOCK * PANEL_ROWS, blocks += sizeof(Block)) {
        UNROLLED for (int line = 0; line < BLOCK * TILE_COLUMNS / FETCHING_TILES / LINE_BYTES; line++) {
            if (rows > 1) __builtin_prefetch((const void *)ahead, 0, 2);
            ahead += LINE_BYTES;
        }
        add_block(rows, for_one_use, BLOCK / QUAD, totals, codes, next_panel, next_strip, blocks, pitch);
    }
    if (strip->quads % (BLOCK / QUAD))
        add_block(rows, 0, (int)(strip->quads % (BLOCK / QUAD)), totals, codes, next_panel, next_strip, blocks, pitch);
    UNROLLED for (int r = 0; r < rows; r++) {
        const real centred = ((const RoundedRow *)(rounded + r * pitch))->centred;
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
            totals[r][v] = totals[r][v] * strip->scales[v] + (strip->is_live[v] * centred + strip->biases[v]);
    }
    for (ptrdiff_t e = 0; e < strip->exact_count; e++)
        UNROLLED for (int r = 0; r < rows; r++) {
            const real input = ((const RoundedRow *)(rounded + r * pitch))->exact[e];
            UNROLLED for (int v = 0; v < TILE_VECTORS; v++) totals[r][v] += strip->exact[e][v] * input;
        }
    float ragged[TILE_ROWS][TILE_COLUMNS];
    const int is_whole = strip->kept == TILE_COLUMNS;
    const ptrdiff_t out_row = strip->out_row;
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
            store((is_whole ? out + r * out_row : ragged[r]) + v * LANES, totals[r][v], LANES);
    for (int r = 0; r < rows && !is_whole; r++)
        memcpy(out + r * out_row, ragged[r] + strip->skipped, strip->kept * sizeof(float));
}

/* Each strip reads too little of these vectors for the processor to fetch ahead by itself. `n` may be negative. */
INLINE vec load_streaming(const float *vector, ptrdiff_t start, int n) {
    if (n <= 0) return splat(0);
    __builtin_prefetch((const void *)((uintptr_t)(vector + start) + 2 * TILE_COLUMNS * sizeof(float)));
    return n == LANES ? load(vector + start, LANES) : load(vector + start, n);
}

static void multiply(const Int8Product *p) {
    const Int8Weights *w = p->weights;
    Strip strip;
    strip.quads = (w->columns + QUAD - 1) / QUAD, strip.pitch = rounded_bytes(w->columns);
    strip.out_row = p->out_row, strip.exact_count = w->exact_count;
    for (ptrdiff_t start = p->first / PANEL_ROWS * PANEL_ROWS; start < p->stop; start += TILE_COLUMNS) {
        const ptrdiff_t width = smaller(p->stop - start, TILE_COLUMNS);
        strip.skipped = start < p->first ? p->first - start : 0, strip.kept = width - strip.skipped;
        strip.codes = w->codes + start * strip.quads * QUAD;
        strip.next_panel = width > PANEL_ROWS ? strip.quads * QUAD_BYTES : 0;
        strip.next_strip = start + TILE_COLUMNS < p->stop ? TILE_COLUMNS * strip.quads * QUAD : 0;
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
            const int n = (int)smaller(width - v * LANES, LANES);
            strip.scales[v] = load_streaming(w->scales, start + v * LANES, n);
            strip.biases[v] = load_streaming(p->bias, start + v * LANES, p->bias ? n : 0);
            for (ptrdiff_t e = 0; e < w->exact_count; e++)
                strip.exact[e][v] = load_streaming(w->exact, e * w->rows + start + v * LANES, n);
            strip.is_live[v] = WHERE(strip.scales[v] != 0, splat(1), splat(0));
        }
        const char *rounded = p->rounded;
        float *out = p->out + (start + strip.skipped - p->first);
        for (ptrdiff_t left = p->count, done = 0, rows; left > 0; left -= rows, done++) {
            /* A last tile of one row would take half as long as a whole one. */
            if (left >= TILE_ROWS && left != TILE_ROWS + 1) tile(rows = TILE_ROWS, 0, &strip, rounded, out, done);
            else if (TILE_ROWS > 5 && left == 5) tile(rows = 5, 0, &strip, rounded, out, done);
            else if (TILE_ROWS > 4 && left >= 4) tile(rows = 4, 0, &strip, rounded, out, done);
            else if (TILE_ROWS > 3 && left == 3) tile(rows = 3, 0, &strip, rounded, out, done);
            else if (left >= 2) tile(rows = 2, 0, &strip, rounded, out, done);
            else if (can_fetch_for_one_use()) tile(rows = 1, 1, &strip, rounded, out, done);
            else tile(rows = 1, 0, &strip, rounded, out, done);
            rounded += rows * strip.pitch, out += rows * p->out_row;
        }
    }
}

static void expand_row(const Int8Weights *w, ptrdiff_t row, float *restrict out) {
    enum { PART = 256 };
    const ptrdiff_t panel = w->panel_rows, quads = (w->columns + QUAD - 1) / QUAD;
    const uint8_t *codes = w->codes + (row / panel * quads * panel + row % panel) * QUAD;
    const float scale = w->scales[row], is_live = scale != 0;
    uint8_t gathered[PART];
    for (ptrdiff_t start = 0; start < w->columns; start += PART) {
        const ptrdiff_t count = smaller(w->columns - start, PART);
        const uint8_t *part = panel == 1 ? codes + start : gathered;
        if (panel > 1)
            for (ptrdiff_t i = 0; i < count; i += QUAD) memcpy(gathered + i, codes + (start + i) * panel, QUAD);
        for (ptrdiff_t i = 0, j = start; i < count; i++, j++)
            out[j] = (part[i] - ZERO_CODE) * scale * w->column_scales[j] + is_live * w->centres[j];
    }
    for (ptrdiff_t e = 0; e < w->exact_count; e++) out[w->exact_columns[e]] += w->exact[e * w->rows + row];
}

#if !HAS_DOT
#define INT8_NAME (VECTOR_BYTES == 32 ? "avx2" : "portable")
#else
#define INT8_NAME (VECTOR_BYTES == 64 ? "avx512-vnni" : VECTOR_BYTES == 32 ? "avx-vnni" : "neon-dot")
#endif
#define INT8_TABLE {INT8_NAME, TILE_ROWS, TILE_COLUMNS, rounded_bytes, round_rows, multiply, expand_row}

#endif
