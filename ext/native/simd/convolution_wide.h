/* Convolution with a vector across channels, for groups that have enough of them. */
#ifndef PYDL_CONVOLUTION_WIDE_H
#define PYDL_CONVOLUTION_WIDE_H

#include "convolution_sparse.h"
#include "convolution_stage.h"
#include "convolution_tiles.h"

/* Block `index` of all groups' channels. */
typedef struct {
    ptrdiff_t group, first, count; /* `first` counts from the first channel of group 0. */
} Channels;

INLINE Channels channel_block(const Convolution *c, ptrdiff_t index, ptrdiff_t per_group) {
    const ptrdiff_t group = index / c->blocks, first = index % c->blocks * c->block;
    return (Channels){group, group * per_group + first, smaller(c->block, per_group - first)};
}

/* Exchange `count` positions of some channels between the features and `rows` (count, width). */
INLINE void exchange_features(const int is_writing, const Convolution *c, ptrdiff_t first, ptrdiff_t count,
                              ptrdiff_t channel, ptrdiff_t channels, real *rows, ptrdiff_t width) {
    const ptrdiff_t plane = c->y.outputs * c->x.outputs;
    for (ptrdiff_t example = first / plane, at = first % plane; count > 0; example++, at = 0) {
        const ptrdiff_t size = smaller(count, plane - at);
        real *features = (real *)c->features + (example * c->groups * c->outputs + channel) * plane + at;
        if (is_writing) turn(features, plane, rows, width, size, channels);
        else turn(rows, width, features, plane, channels, size);
        rows += size * width, count -= size;
    }
}

/* For the array that `offsets` points into, with `channels` in a group. Short planes read as one stream. */
INLINE int is_far(const Convolution *c, ptrdiff_t channels) {
    const ptrdiff_t plane_bytes = c->pitch * sizeof(real);
    return channels > 8 && plane_bytes >= 512 && c->batch * c->groups * channels * plane_bytes > 1 << 20;
}

/* For one group. packed: (positions, depth), each window as a row. */
static void unfold(void *job, ptrdiff_t first, ptrdiff_t stop, void *unused) {
    const Convolution *c = job;
    for (ptrdiff_t position = first, start; position < stop; position++) {
        locate_windows(c, position, position + 1, &start);
        real *row = (real *)c->packed + position * c->depth;
        for (ptrdiff_t k = 0; k < c->depth; k++) row[k] = ((real *)c->image)[start + c->offsets[k]];
    }
}

/* One task for each block. packed: (groups * blocks, block * depth). */
static void pack_for_features(void *job, ptrdiff_t index, void *unused) {
    const Convolution *c = job;
    const Channels out = channel_block(c, index, c->outputs);
    FOR_PANELS(out.count) {
        real *panel = (real *)c->packed + (index * c->block + column) * c->depth;
        if (out.count - column < width) memset(panel, 0, width * c->depth * sizeof(real));
        turn(panel, width, (real *)c->weights + (out.first + column) * c->depth, c->depth,
             smaller(width, out.count - column), c->depth);
    }
}

/* As multiply_windows, for `windows` of the positions from `first` on whose `a` is the stage, `planes`. */
static void multiply_staged(const Convolution *c, Windows windows, ptrdiff_t first, real *planes, Channels out,
                            const real *packed, const real *start) {
    const ptrdiff_t taps = c->y.taps * c->x.taps, stop = first + windows.rows;
    ptrdiff_t tiles = 0;
    FOR_PANELS(out.count) tiles += (windows.rows - 1) / ROWS_OF(width / LANES) + 1;
    clear_stage(c, planes);
    for (ptrdiff_t input = 0; input < c->inputs; input += c->band) {
        const ptrdiff_t inputs = smaller(c->band, c->inputs - input), channel = out.group * c->inputs + input;
        const ptrdiff_t next = smaller(c->band, c->inputs - input - inputs);
        stage(c, first, stop, channel, inputs, planes);
        Trickle ahead = next ? next_stage(c, first, stop, channel + inputs, next, tiles) : (Trickle){0};
        windows.ahead = ahead.runs ? &ahead : NULL;
        FOR_PANELS(out.count)
            multiply_panel(&windows, 0, inputs * taps, packed + column * c->depth + input * taps * width, column,
                           out.count, input == 0 ? start + column : NULL);
    }
}

/* Tasks: (groups * blocks, chunks) of `span` positions. */
static void wide_features(void *job, ptrdiff_t index, void *workspace) {
    const Convolution *c = job;
    const ptrdiff_t block = index / c->chunks, first = index % c->chunks * c->span;
    const ptrdiff_t count = smaller(c->span, c->batch * c->y.outputs * c->x.outputs - first);
    const Channels out = channel_block(c, block, c->outputs);
    const ptrdiff_t width = c->block + LANES; /* Not a power of two, which would crowd a few sets of the cache. */
    real *start = workspace, *sums = start + width, *planes = sums + (count + 1) * width;
    ptrdiff_t *a_rows = (ptrdiff_t *)(planes + stage_size(c)), *c_rows = a_rows + count + SPARE_ROWS;
    memset(start, 0, width * sizeof(real));
    if (c->bias) memcpy(start, (real *)c->bias + out.first, out.count * sizeof(real));
    locate_windows(c, first, first + count, a_rows);
    for (ptrdiff_t i = 0; i < count; i++) c_rows[i] = i * width;
    finish_tables(a_rows, c_rows, count, count * width);
    const real *image = c->is_staged ? planes : (real *)c->image + out.group * c->inputs * c->pitch;
    const real *packed = (real *)c->packed + block * c->block * c->depth;
    const Windows windows = {count, image, a_rows, c->offsets, sums, c_rows, is_far(c, c->inputs)};
    if (c->is_staged) multiply_staged(c, windows, first, planes, out, packed, start);
    else multiply_windows(&windows, c->depth, packed, out.count, start);
    exchange_features(1, c, first, count, out.first, out.count, sums, width);
}

/* The same product with its tables swapped: a row for each weight, a term for each position.
   Tasks: (groups * blocks, chunks) of `span` positions, (bands) of `band` inputs.
   packed: (groups * blocks * chunks, depth + 1, block). Every band but the last is whole tiles, so only that one
   writes to the spare row. */
static void wide_weights(void *job, ptrdiff_t index, void *workspace) {
    const Convolution *c = job;
    const ptrdiff_t part = index / c->bands, begin = part % c->chunks * c->span, taps = c->y.taps * c->x.taps;
    const ptrdiff_t end = smaller(begin + c->span, c->batch * c->y.outputs * c->x.outputs);
    const ptrdiff_t input = index % c->bands * c->band, inputs = smaller(c->band, c->inputs - input);
    const Channels out = channel_block(c, part / c->chunks, c->outputs);
    const ptrdiff_t channel = out.group * c->inputs + input, rows = inputs * taps;
    real *panel = workspace, *planes = panel + PANEL_DEPTH * 4 * LANES;
    real *sums = (real *)c->packed + (part * (c->depth + 1) + input * taps) * c->block;
    ptrdiff_t *starts = (ptrdiff_t *)(planes + stage_size(c)), *a_rows = starts + PANEL_DEPTH;
    ptrdiff_t *c_rows = a_rows + rows + SPARE_ROWS;
    for (ptrdiff_t k = 0; k < rows; k++) a_rows[k] = c->offsets[k], c_rows[k] = k * c->block;
    finish_tables(a_rows, c_rows, rows, rows * c->block);
    memset(sums, 0, (rows + (input + inputs == c->inputs)) * c->block * sizeof(real));
    memset(panel, 0, PANEL_DEPTH * 4 * sizeof(vec));
    const real *image = c->is_staged ? planes : (real *)c->image + channel * c->pitch;
    const Windows windows = {rows, image, a_rows, starts, sums, c_rows};
    for (ptrdiff_t first = begin; first < end; first += PANEL_DEPTH) {
        const ptrdiff_t count = smaller(PANEL_DEPTH, end - first);
        locate_windows(c, first, first + count, starts);
        if (c->is_staged) clear_stage(c, planes), stage(c, first, first + count, channel, inputs, planes);
        FOR_PANELS(out.count) {
            exchange_features(0, c, first, count, out.first + column, smaller(width, out.count - column), panel, width);
            multiply_panel(&windows, 0, count, panel, column, out.count, NULL);
        }
    }
}

/* Tasks: (groups * blocks, bands) of `band` rows of the partial sums. */
static void sum_wide_weights(void *job, ptrdiff_t index, void *unused) {
    const Convolution *c = job;
    const ptrdiff_t block = index / c->bands, first = index % c->bands * c->band, size = (c->depth + 1) * c->block;
    const ptrdiff_t rows = smaller(c->band, c->depth - first);
    const Channels out = channel_block(c, block, c->outputs);
    real *total = (real *)c->packed + block * c->chunks * size + first * c->block;
    for (ptrdiff_t chunk = 1; chunk < c->chunks; chunk++)
        FOR_VECTORS(rows * c->block, { store(total + i, load(total + i, n) + load(total + chunk * size + i, n), n); });
    turn((real *)c->weights + out.first * c->depth + first, c->depth, total, c->block, rows, out.count);
}

/* The image pass multiplies each position's features by the weights, and adds the product to that position's window
   in a copy of the image that has channels last. There a row of a window is one run of columns, so any stride, any
   padding and a mere three channels all fill the vectors. */

INLINE real *segment_weights(const Convolution *c, ptrdiff_t block, ptrdiff_t segment) {
    return (real *)c->packed + (block * c->segments + segment) * rounded_up(c->run * c->block, LANES) * c->outputs;
}

/* One task for each block. */
static void pack_for_image(void *job, ptrdiff_t index, void *workspace) {
    const Convolution *c = job;
    const Channels in = channel_block(c, index, c->inputs);
    const ptrdiff_t taps = c->y.taps * c->x.taps, columns = c->run * in.count;
    const real *weights =
        (real *)c->weights + in.group * c->outputs * c->depth + (in.first - in.group * c->inputs) * taps;
    real *by_tap = workspace;
    memset(by_tap + taps * in.count, 0, sizeof(vec));
    for (ptrdiff_t output = 0; output < c->outputs; output++) {
        turn(by_tap, in.count, weights + output * c->depth, taps, in.count, taps);
        for (ptrdiff_t segment = 0; segment < c->segments; segment++) {
            real *packed = segment_weights(c, index, segment);
            const ptrdiff_t whole = rounded_up(columns, LANES);
            for (ptrdiff_t column = 0, width; column < columns; column += width) {
                width = c->listed ? whole : panel_width(columns - column);
                for (ptrdiff_t j = 0; j < width; j += LANES)
                    store(packed + column * c->outputs + output * width + j,
                          load(by_tap + segment * columns + column + j, LANES), LANES);
            }
        }
    }
}

/* Tasks: (groups * blocks, chunks) of `examples` examples, (bands) of the image's rows. No two write to one place. */
static void wide_image(void *job, ptrdiff_t index, void *workspace) {
    const Convolution *c = job;
    const Axis y = c->y, x = c->x;
    const ptrdiff_t block = index / c->bands / c->chunks, example = index / c->bands % c->chunks * c->examples;
    const ptrdiff_t top = index % c->bands * c->band, rows = smaller(c->band, y.size - top);
    const ptrdiff_t examples = smaller(c->examples, c->batch - example);
    const Channels in = channel_block(c, block, c->inputs);
    const ptrdiff_t width = in.count, size = examples * rows * x.padded * width, columns = c->run * width;
    const ptrdiff_t total = rounded_up(size + columns + LANES, LANES), example_step = c->groups * c->outputs * c->pitch;
    real *sums = workspace;
    ptrdiff_t *a_rows = (ptrdiff_t *)(sums + total), *c_rows = a_rows + examples * rows * x.outputs + SPARE_ROWS;
    memset(sums, 0, total * sizeof(real));
    if (c->bias)
        for (ptrdiff_t at = 0; at < size; at += width)
            memcpy(sums + at, (real *)c->bias + in.first, width * sizeof(real));

    const real *features = (real *)c->features + example * example_step + in.group * c->outputs * c->pitch;
    ptrdiff_t *ends = c_rows + examples * rows * x.outputs + SPARE_ROWS + 1, low = 0, high, unused;
    Term *terms = (Term *)(ends + c->listed);
    ptrdiff_t a_example = example_step;
    if (c->listed) {
        outputs_reaching(&y, y.taps - 1, top + y.before, top + y.before + rows, &low, &unused);
        outputs_reaching(&y, 0, top + y.before, top + y.before + rows, &unused, &high);
        ends[-1] = 0, a_example = larger(high - low, 0) * x.outputs;
        for (ptrdiff_t e = 0; e < examples && low < high; e++)
            list_terms(terms, ends + e * a_example, features + e * example_step + low * x.outputs, a_example,
                       c->outputs, c->pitch);
    }
    /* A load stalls on a recent store that it partly overlaps, so then the positions run down the columns. */
    const int overlaps = c->listed || (x.stride * width < panel_width(columns) && x.stride * width % LANES != 0);
    for (ptrdiff_t segment = 0; segment < c->segments; segment++) {
        const ptrdiff_t tap_y = segment * c->run / x.taps, left = segment * c->run % x.taps * x.dilation;
        ptrdiff_t first, stop, count = 0;
        outputs_reaching(&y, tap_y, top + y.before, top + y.before + rows, &first, &stop);
        if (first >= stop) continue;
        const ptrdiff_t target = first * y.stride + tap_y * y.dilation - y.before - top;
        const struct {
            ptrdiff_t count, a_step, c_step;
        } down = {stop - first, x.outputs, y.stride * x.padded * width}, across = {x.outputs, 1, x.stride * width},
          outer = overlaps ? across : down, inner = overlaps ? down : across;
        /* From the last position to the first, a pixel gets its taps in order, however the columns are cut. */
        for (ptrdiff_t e = 0; e < examples; e++)
            for (ptrdiff_t i = outer.count - 1; i >= 0; i--)
                for (ptrdiff_t j = inner.count - 1; j >= 0; j--, count++) {
                    a_rows[count] = e * a_example + (first - low) * x.outputs + i * outer.a_step + j * inner.a_step;
                    c_rows[count] =
                        ((e * rows + target) * x.padded + left) * width + i * outer.c_step + j * inner.c_step;
                }
        finish_tables(a_rows, c_rows, count, size);
        const Windows windows = {count, features, a_rows, c->offsets, sums, c_rows,
                                 segment == 0 && is_far(c, c->outputs)};
        if (c->listed) multiply_terms(&windows, terms, ends, segment_weights(c, block, segment), columns);
        else multiply_windows(&windows, c->outputs, segment_weights(c, block, segment), columns, NULL);
    }
    for (ptrdiff_t e = 0; e < examples; e++) {
        real *image = (real *)c->image + (((example + e) * c->groups * c->inputs + in.first) * y.size + top) * x.size;
        unpad_rows(image, y.size * x.size, sums + e * rows * x.padded * width, width, width, &x, rows);
    }
}

#define WIDE_KERNELS                                                                          \
    .unfold = unfold, .pack_for_features = pack_for_features, .wide_features = wide_features, \
    .pack_for_image = pack_for_image, .wide_image = wide_image, .wide_weights = wide_weights, \
    .sum_wide_weights = sum_wide_weights

#endif
