/* Convolution of stride 1 with 3 to 5 taps, in up to four times fewer products. The output is cut into tiles. Each
   tile's inputs become values at 6 or 36 points, and at each point the channels mix in one matrix product.
   Here `span` counts tiles, which run on across rows and examples. */
#ifndef PYDL_CONVOLUTION_WINOGRAD_H
#define PYDL_CONVOLUTION_WINOGRAD_H

#include "convolution_wide.h"
#include "winograd_transforms.h"

#define LONGEST_RUN 16
#define PATCH_ROW (4 * LONGEST_RUN + POINTS + 1)

/* Up to MOST_TILES tiles of `height` by `width` outputs, as runs of neighbours in one row. */
typedef struct {
    ptrdiff_t height, width, points, count, runs;
    struct Run {
        ptrdiff_t example, top, left, tiles;
    } run[MOST_TILES];
} Tiles;

static void list_tiles(const Convolution *c, ptrdiff_t first, ptrdiff_t most, Tiles *t) {
    t->height = tile_length(c->y), t->width = tile_length(c->x), t->points = point_count(c), t->runs = 0;
    t->count = smaller(most, tile_count(c) - first);
    const ptrdiff_t across = (c->x.outputs + t->width - 1) / t->width,
                    down = (c->y.outputs + t->height - 1) / t->height;
    for (ptrdiff_t at = first, tiles; at < first + t->count; at += tiles) {
        tiles = smaller(smaller(across - at % across, first + t->count - at), LONGEST_RUN);
        t->run[t->runs++] =
            (struct Run){at / across / down, at / across % down * t->height, at % across * t->width, tiles};
    }
}

/* The rectangle at (top, left) of `planes` planes (height, width), with zeros where it lies outside them. */
static void load_patch(vec *patch, const real *from, ptrdiff_t planes, ptrdiff_t height, ptrdiff_t width, ptrdiff_t top,
                       ptrdiff_t left, ptrdiff_t rows, ptrdiff_t columns) {
    const ptrdiff_t first = larger(left, 0), inside = larger(smaller(left + columns, width) - first, 0);
    for (ptrdiff_t row = top; row < top + rows; row++, patch += PATCH_ROW) {
        if (row < 0 || row >= height || inside == 0) {
            memset(patch, 0, columns * sizeof(vec));
            continue;
        }
        for (ptrdiff_t i = 0; i < columns - inside; i++) patch[i < first - left ? i : i + inside] = splat(0);
        into_lanes(patch + first - left, from + row * width + first, height * width, planes, inside);
    }
}

/* values: (points, vectors of channels, tiles), with points `step` apart. */
static void transform_image(const Convolution *c, const Tiles *t, Channels in, vec *values, ptrdiff_t step) {
    const ptrdiff_t plane = c->y.size * c->x.size, rows = t->points / POINTS, width = t->width;
    vec patch[POINTS * PATCH_ROW];
    for (ptrdiff_t channel = 0; channel < in.count; channel += LANES)
        for (const struct Run *run = t->run; run < t->run + t->runs; run++) {
            const real *from = (real *)c->image + (run->example * c->groups * c->inputs + in.first + channel) * plane;
            load_patch(patch, from, smaller(LANES, in.count - channel), c->y.size, c->x.size, run->top - c->y.before,
                       run->left - c->x.before, rows, (run->tiles - 1) * width + POINTS);
            for (ptrdiff_t i = 0; i < run->tiles; i++)
                interpolate_patch(values++, step, patch + i * width, PATCH_ROW, rows);
        }
}

/* Where each channel and each tile lies in one point's `values`. The spare rows repeat the first. */
static void locate_values(const Tiles *t, ptrdiff_t channels, ptrdiff_t *by_channel, ptrdiff_t *by_tile) {
    for (ptrdiff_t i = 0; i < channels + SPARE_ROWS; i++)
        by_channel[i] = i < channels ? i / LANES * t->count * LANES + i % LANES : 0;
    for (ptrdiff_t i = 0; i < t->count + SPARE_ROWS; i++) by_tile[i] = i < t->count ? i * LANES : 0;
}

/* `probe` has summed zero times each result. */
INLINE void report_non_finite(Convolution *c, vec probe) {
    if (sum_lanes(probe) != 0) __atomic_store_n(&c->has_non_finite, 1, __ATOMIC_RELAXED);
}

/* The weights from `count` inputs to the panel of outputs at `column`, as `panel` (points, rows, width). */
static void transform_weights(const Convolution *c, Channels out, ptrdiff_t column, ptrdiff_t first, ptrdiff_t count,
                              vec *panel, ptrdiff_t rows) {
    enum { TOGETHER = 8 }; /* Inputs whose weights are turned at once, where they lie in one run. */
    const ptrdiff_t taps = c->y.taps * c->x.taps, points = point_count(c), together = c->is_flipped ? 1 : TOGETHER;
    const ptrdiff_t output_step = c->is_flipped ? taps : c->depth,
                    input_step = c->is_flipped ? c->outputs * taps : taps;
    const ptrdiff_t vectors = panel_width(out.count - column) / LANES;
    const real *weights = (real *)c->weights + out.group * c->outputs * c->depth + first * input_step;
    weights += (out.first - out.group * c->outputs) * output_step;
    vec filters[TOGETHER * (POINTS - 1) * (POINTS - 1)], values[POINTS * POINTS];
    real scales[POINTS * POINTS];
    for (ptrdiff_t point = 0; point < points; point++) scales[point] = scale_of(point, points);
    for (ptrdiff_t start = 0; start < count; start += together)
        for (ptrdiff_t j = 0, at = column; j < vectors; j++, at += LANES) {
            const ptrdiff_t stop = smaller(start + together, count);
            into_lanes(filters, weights + start * input_step + at * output_step, output_step,
                       smaller(LANES, out.count - at), (stop - start) * taps);
            if (c->is_flipped) /* One input's weights are too short a run for the processor's own prefetcher. */
                for (ptrdiff_t i = 0; i < taps; i++)
                    __builtin_prefetch(weights + (start + 2) * input_step + at * taps + i * LANES);
            for (ptrdiff_t i = 0; c->is_flipped && i < taps / 2; i++) {
                const vec other = filters[taps - 1 - i];
                filters[taps - 1 - i] = filters[i], filters[i] = other;
            }
            for (ptrdiff_t input = start; input < stop; input++) {
                evaluate_patch(values, 1, filters + (input - start) * taps, c->x.taps, c->y.taps, c->x.taps);
                for (ptrdiff_t point = 0; point < points; point++)
                    panel[(point * rows + input) * vectors + j] = values[point] * scales[point];
            }
        }
}

/* (points, inputs + 1, width) */
INLINE real *packed_panel(const Convolution *c, ptrdiff_t block, ptrdiff_t column) {
    return (real *)c->packed + (block * c->block + column) * point_count(c) * (c->inputs + 1);
}

/* Tasks: (groups * blocks, bands) of `band` inputs. */
static void pack_winograd(void *job, ptrdiff_t index, void *unused) {
    const Convolution *c = job;
    const ptrdiff_t block = index / c->bands, first = index % c->bands * c->band;
    const Channels out = channel_block(c, block, c->outputs);
    FOR_PANELS(out.count)
        transform_weights(c, out, column, first, smaller(c->band, c->inputs - first),
                          (vec *)(packed_panel(c, block, column) + first * width), c->inputs + 1);
}

/* One vector of channels of `sums` (points, tiles, vectors), with points `step` apart, into the features. */
static vec store_tiles(const Convolution *c, const Tiles *t, ptrdiff_t channel, ptrdiff_t channels, const vec *sums,
                       ptrdiff_t vectors, ptrdiff_t step) {
    const ptrdiff_t plane = c->y.outputs * c->x.outputs, height = t->height, width = t->width;
    const vec bias = c->bias ? load((real *)c->bias + channel, (int)channels) : splat(0);
    vec patch[POINTS * PATCH_ROW], probe = splat(0);
    for (const struct Run *run = t->run; run < t->run + t->runs; run++) {
        for (ptrdiff_t i = 0; i < run->tiles; i++, sums += vectors)
            patch_moments(patch + i * width, PATCH_ROW, sums, step, height, width);
        const ptrdiff_t columns = smaller(run->tiles * width, c->x.outputs - run->left);
        real *to = (real *)c->features + (run->example * c->groups * c->outputs + channel) * plane + run->left;
        for (ptrdiff_t row = 0; row < smaller(height, c->y.outputs - run->top); row++) {
            vec *line = patch + row * PATCH_ROW, total = splat(0);
            for (ptrdiff_t i = 0; i < columns; i++) total += line[i], line[i] += bias;
            probe += total * 0;
            out_of_lanes(to + (run->top + row) * c->x.outputs, plane, line, channels, columns);
        }
    }
    return probe;
}

/* Tasks: (groups * blocks, chunks) of `span` tiles.
   Without `packed`, each transforms the weights of `band` inputs at a time. */
static void winograd_features(void *job, ptrdiff_t index, void *workspace) {
    Convolution *c = job;
    const ptrdiff_t block = index / c->chunks;
    const Channels out = channel_block(c, block, c->outputs), in = {out.group, out.group * c->inputs, c->inputs};
    Tiles t;
    list_tiles(c, index % c->chunks * c->span, c->span, &t);
    const ptrdiff_t step = (in.count + LANES - 1) / LANES * t.count + 2;
    vec *values = workspace, *sums = values + t.points * step, zeros[4] = {0}, probe = splat(0);
    const ptrdiff_t band = c->packed ? in.count : c->band;
    vec *weights = sums + t.points * (t.count + 1) * 4;
    ptrdiff_t *by_channel = (ptrdiff_t *)(weights + (c->packed ? 0 : t.points * (band + 1) * 4));
    ptrdiff_t by_tile[MOST_TILES + SPARE_ROWS], c_rows[MOST_TILES + SPARE_ROWS];
    locate_values(&t, in.count, by_channel, by_tile);
    transform_image(c, &t, in, values, step);
    FOR_PANELS(out.count) {
        const ptrdiff_t vectors = width / LANES, sums_step = (t.count + 1) * vectors;
        for (ptrdiff_t i = 0; i < t.count + SPARE_ROWS; i++) c_rows[i] = smaller(i, t.count) * width;
        for (ptrdiff_t first = 0; first < in.count; first += band) {
            const ptrdiff_t count = smaller(band, in.count - first);
            const real *panel = c->packed ? packed_panel(c, block, column) : (real *)weights;
            if (!c->packed) transform_weights(c, out, column, first, count, weights, band + 1);
            for (ptrdiff_t point = 0; point < t.points; point++, panel += (band + 1) * width) {
                const Windows windows = {t.count, (real *)(values + point * step), by_tile, by_channel + first,
                                         (real *)(sums + point * sums_step), c_rows};
                multiply_windows(&windows, count, panel, width, first == 0 ? (real *)zeros : NULL);
            }
        }
        for (ptrdiff_t j = 0, at = column; j < vectors; j++, at += LANES)
            probe += store_tiles(c, &t, out.first + at, smaller(LANES, out.count - at), sums + j, vectors, sums_step);
    }
    report_non_finite(c, probe);
}

/* The transpose of store_tiles. */
static void load_tiles(const Convolution *c, const Tiles *t, ptrdiff_t channel, ptrdiff_t channels, vec *grads,
                       ptrdiff_t vectors, ptrdiff_t step) {
    const ptrdiff_t plane = c->y.outputs * c->x.outputs, height = t->height, width = t->width;
    vec patch[POINTS * PATCH_ROW];
    for (const struct Run *run = t->run; run < t->run + t->runs; run++) {
        const real *from = (real *)c->features + (run->example * c->groups * c->outputs + channel) * plane;
        load_patch(patch, from, channels, c->y.outputs, c->x.outputs, run->top, run->left, height, run->tiles * width);
        for (ptrdiff_t i = 0; i < run->tiles; i++, grads += vectors)
            evaluate_patch(grads, step, patch + i * width, PATCH_ROW, height, width);
    }
}

/* Tasks: (groups * blocks, chunks) of `span` tiles, (bands) of `band` inputs. `packed` is as for wide_weights. */
static void winograd_weights(void *job, ptrdiff_t index, void *workspace) {
    Convolution *c = job;
    const ptrdiff_t part = index / c->bands, first_input = index % c->bands * c->band, points = point_count(c);
    const ptrdiff_t begin = part % c->chunks * c->span, end = smaller(begin + c->span, tile_count(c));
    const Channels out = channel_block(c, part / c->chunks, c->outputs);
    const Channels in = {out.group, out.group * c->inputs + first_input, smaller(c->band, c->inputs - first_input)};
    const ptrdiff_t step = (in.count + LANES - 1) / LANES * MOST_TILES + 2, taps = c->y.taps * c->x.taps;
    const ptrdiff_t rounds = (end - begin + MOST_TILES - 1) / MOST_TILES, round = (end - begin + rounds - 1) / rounds;
    vec *values = workspace, *grads = values + points * step, *totals = grads + points * (MOST_TILES + 1) * 4;
    ptrdiff_t *by_channel = (ptrdiff_t *)((real *)totals + points * (in.count + 1) * c->block);
    ptrdiff_t *c_rows = by_channel + in.count + SPARE_ROWS, by_tile[MOST_TILES + SPARE_ROWS];
    vec zeros[4] = {0}, probe = splat(0), scaled[POINTS * POINTS], filter[POINTS * POINTS];
    Tiles t;
    for (ptrdiff_t first = begin; first < end; first += round) {
        list_tiles(c, first, smaller(round, end - first), &t);
        locate_values(&t, in.count, by_channel, by_tile);
        transform_image(c, &t, in, values, step);
        FOR_PANELS(out.count) {
            const ptrdiff_t vectors = width / LANES, grads_step = (t.count + 1) * vectors;
            for (ptrdiff_t j = 0, at = column; j < vectors; j++, at += LANES)
                load_tiles(c, &t, out.first + at, smaller(LANES, out.count - at), grads + j, vectors, grads_step);
            for (ptrdiff_t i = 0; i < in.count + SPARE_ROWS; i++) c_rows[i] = smaller(i, in.count) * width;
            for (ptrdiff_t point = 0; point < points; point++) {
                real *total = (real *)totals + (column * points + point * width) * (in.count + 1);
                const Windows windows = {in.count, (real *)(values + point * step), by_channel, by_tile, total, c_rows};
                multiply_panel(&windows, 0, t.count, (real *)(grads + point * grads_step), 0, width,
                               first == begin ? (real *)zeros : NULL);
            }
        }
    }
    real *partial = (real *)c->packed + (part * (c->depth + 1) + first_input * taps) * c->block,
         scales[POINTS * POINTS];
    for (ptrdiff_t point = 0; point < points; point++) scales[point] = scale_of(point, points);
    memset(partial, 0, in.count * taps * c->block * sizeof(real));
    FOR_PANELS(out.count) {
        const ptrdiff_t vectors = width / LANES;
        const vec *total = totals + column / LANES * points * (in.count + 1);
        for (ptrdiff_t input = 0; input < in.count; input++)
            for (ptrdiff_t j = 0; j < vectors; j++, total++) {
                for (ptrdiff_t point = 0; point < points; point++)
                    scaled[point] = total[point * (in.count + 1) * vectors] * scales[point];
                patch_moments(filter, c->x.taps, scaled, 1, c->y.taps, c->x.taps);
                for (ptrdiff_t tap = 0; tap < taps; tap++) {
                    store(partial + (input * taps + tap) * c->block + column + j * LANES, filter[tap], LANES);
                    probe += filter[tap] * 0;
                }
            }
    }
    report_non_finite(c, probe);
}

#endif
