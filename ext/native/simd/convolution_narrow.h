/* Convolution for groups of few channels, such as depthwise. A unit is one group of one example, and each lane of a
   vector has a unit of its own. Tasks are (units / LANES, bands).

   `packed` is (outputs, depth, groups + LANES), the groups repeating, so that any LANES units' weights are one load. */
#ifndef PYDL_CONVOLUTION_NARROW_H
#define PYDL_CONVOLUTION_NARROW_H

#include "convolution_tiles.h"

#define NARROW_ROWS 9
#define NARROW_RUN 1024 /* Terms of one running sum, whose error grows with their number. */

typedef struct {
    ptrdiff_t first, count, top, rows;
} Units;

INLINE Units units_of(const Convolution *c, ptrdiff_t index, ptrdiff_t height) {
    const ptrdiff_t first = index / c->bands * LANES, top = index % c->bands * c->band;
    return (Units){first, smaller(LANES, c->batch * c->groups - first), top, smaller(c->band, height - top)};
}

static void pack_narrow(const Convolution *c) {
    const ptrdiff_t size = c->outputs * c->depth, width = c->groups + LANES;
    real *packed = (real *)c->packed;
    turn(packed, width, (real *)c->weights, size, c->groups, size);
    for (ptrdiff_t k = 0; k < size; k++, packed += width)
        for (ptrdiff_t i = 0; i < LANES; i++) packed[c->groups + i] = packed[i];
}

INLINE vec bias_of(const Convolution *c, Units units, ptrdiff_t channel, ptrdiff_t per_group) {
    vec bias = {0};
    if (c->bias)
        for (ptrdiff_t i = 0, group = units.first % c->groups; i < LANES; i++) {
            bias[i] = ((real *)c->bias)[group * per_group + channel];
            if (++group == c->groups) group = 0;
        }
    return bias;
}

/* Fill `planes` (inputs, pitch) with the padded rows that a band of outputs reads, and `starts` with its windows. */
static void stage_windows(const Convolution *c, Units units, vec *planes, ptrdiff_t *starts) {
    const Axis y = c->y, x = c->x;
    const ptrdiff_t top = units.top * y.stride - y.before, plane = y.size * x.size;
    const ptrdiff_t height = (units.rows - 1) * y.stride + (y.taps - 1) * y.dilation + 1;
    const ptrdiff_t first = larger(top, 0), rows = larger(smaller(top + height, y.size) - first, 0);
    for (ptrdiff_t input = 0; input < c->inputs; input++, planes += c->pitch) {
        if (rows == 0) {
            memset(planes, 0, height * x.padded * sizeof(vec));
            continue;
        }
        const real *from = (real *)c->image + (units.first * c->inputs + input) * plane + first * x.size;
        vec *to = planes + (first - top) * x.padded;
        memset(planes, 0, (to - planes) * sizeof(vec));
        memset(to + rows * x.padded, 0, (top + height - first - rows) * x.padded * sizeof(vec));
        if (x.padded == x.size) into_lanes(to, from, c->inputs * plane, units.count, rows * x.size);
        else
            for (ptrdiff_t row = 0; row < rows; row++, to += x.padded) {
                for (ptrdiff_t i = 0; i < x.padded - x.size; i++) to[i < x.before ? i : i + x.size] = splat(0);
                into_lanes(to + x.before, from + row * x.size, c->inputs * plane, units.count, x.size);
            }
    }
    for (ptrdiff_t row = 0; row < units.rows; row++)
        for (ptrdiff_t column = 0; column < x.outputs; column++)
            *starts++ = row * y.stride * x.padded + column * x.stride;
    for (int i = 0; i < SPARE_ROWS; i++) starts[i] = 0;
}

/* sums[i] = start + the sum over k of a[a_rows[i] + a_steps[k]] * b[k * b_step], for whole tiles of rows. */
static void multiply_lanes(vec *sums, ptrdiff_t rows, const vec *a, const ptrdiff_t *a_rows, const ptrdiff_t *a_steps,
                           ptrdiff_t depth, const real *b, ptrdiff_t b_step, vec start) {
    for (ptrdiff_t top = 0; top < rows; top += NARROW_ROWS) {
        const vec *from[NARROW_ROWS];
        UNROLLED for (int i = 0; i < NARROW_ROWS; i++) {
            from[i] = a + a_rows[top + i];
            CONCEAL(from[i]);
        }
        for (ptrdiff_t first = 0; first < depth; first += NARROW_RUN) {
            vec tile[NARROW_ROWS];
            UNROLLED for (int i = 0; i < NARROW_ROWS; i++) tile[i] = first ? splat(0) : start;
            for (ptrdiff_t k = first, stop = smaller(first + NARROW_RUN, depth); k < stop; k++) {
                const vec factor = load(b + k * b_step, LANES);
                UNROLLED for (int i = 0; i < NARROW_ROWS; i++) tile[i] += from[i][a_steps[k]] * factor;
            }
            if (first) UNROLLED for (int i = 0; i < NARROW_ROWS; i++) tile[i] += sums[top + i];
            UNROLLED for (int i = 0; i < NARROW_ROWS; i++) sums[top + i] = tile[i];
        }
    }
}

static void narrow_features(void *job, ptrdiff_t index, void *workspace) {
    const Convolution *c = job;
    const Units units = units_of(c, index, c->y.outputs);
    const ptrdiff_t count = units.rows * c->x.outputs, plane = c->y.outputs * c->x.outputs, width = c->groups + LANES;
    vec *planes = workspace, *sums = planes + c->inputs * c->pitch;
    ptrdiff_t *starts = (ptrdiff_t *)(sums + count + SPARE_ROWS);
    stage_windows(c, units, planes, starts);
    for (ptrdiff_t output = 0; output < c->outputs; output++) {
        const real *weights = (real *)c->packed + output * c->depth * width + units.first % c->groups;
        multiply_lanes(sums, count, planes, starts, c->offsets, c->depth, weights, width,
                       bias_of(c, units, output, c->outputs));
        real *features = (real *)c->features + (units.first * c->outputs + output) * plane + units.top * c->x.outputs;
        out_of_lanes(features, c->outputs * plane, sums, units.count, count);
    }
}

/* Each of `chunks` tasks takes `span` of the usual ones, and sums into its own copy of `packed`. */
static void narrow_weights(void *job, ptrdiff_t chunk, void *workspace) {
    const Convolution *c = job;
    const ptrdiff_t plane = c->y.outputs * c->x.outputs, width = c->groups + LANES,
                    size = c->outputs * c->depth * width;
    const ptrdiff_t stop = smaller((chunk + 1) * c->span, (c->batch * c->groups + LANES - 1) / LANES * c->bands);
    vec *planes = workspace, *sums = planes + c->inputs * c->pitch, *grads = sums + c->depth + SPARE_ROWS;
    ptrdiff_t *starts = (ptrdiff_t *)(grads + c->band * c->x.outputs);
    real *totals = memset((real *)c->packed + chunk * size, 0, size * sizeof(real));
    for (ptrdiff_t index = chunk * c->span; index < stop; index++) {
        const Units units = units_of(c, index, c->y.outputs);
        const ptrdiff_t count = units.rows * c->x.outputs;
        stage_windows(c, units, planes, starts);
        for (ptrdiff_t output = 0; output < c->outputs; output++) {
            const real *features = (real *)c->features + (units.first * c->outputs + output) * plane;
            into_lanes(grads, features + units.top * c->x.outputs, c->outputs * plane, units.count, count);
            multiply_lanes(sums, c->depth, planes, c->offsets, starts, count, (real *)grads, LANES, splat(0));
            real *total = totals + output * c->depth * width + units.first % c->groups;
            for (ptrdiff_t k = 0; k < c->depth; k++, total += width) store(total, load(total, LANES) + sums[k], LANES);
        }
    }
}

static void sum_narrow_weights(const Convolution *c) {
    const ptrdiff_t size = c->outputs * c->depth, width = c->groups + LANES;
    real *total = (real *)c->packed;
    for (ptrdiff_t chunk = 1; chunk < c->chunks; chunk++)
        FOR_VECTORS(size * width,
                    { store(total + i, load(total + i, n) + load(total + chunk * size * width + i, n), n); });
    for (ptrdiff_t k = 0; k < size; k++)
        for (ptrdiff_t i = LANES - 1; i >= 0; i--) total[k * width + i] += total[k * width + c->groups + i];
    turn((real *)c->weights, size, total, width, size, c->groups);
}

INLINE void add_scaled(vec *to, ptrdiff_t step, const vec *from, ptrdiff_t count, vec weight) {
    _Pragma("GCC unroll 2") for (ptrdiff_t i = 0; i < count; i++) to[i * step] += from[i] * weight;
}

/* Here a band is of the image's rows, and `pitch` holds the rows of one output that reach it. */
static void narrow_image(void *job, ptrdiff_t index, void *workspace) {
    const Convolution *c = job;
    const Axis y = c->y, x = c->x;
    const Units units = units_of(c, index, y.size);
    const ptrdiff_t low = units.top + y.before, high = low + units.rows, width = c->groups + LANES;
    const ptrdiff_t plane = y.outputs * x.outputs, size = units.rows * x.padded;
    vec *grads = workspace, *sums = grads + c->outputs * c->pitch;
    ptrdiff_t top, bottom, first, stop;
    outputs_reaching(&y, y.taps - 1, low, high, &top, &stop);
    outputs_reaching(&y, 0, low, high, &first, &bottom);
    for (ptrdiff_t output = 0; output < c->outputs && top < bottom; output++)
        into_lanes(grads + output * c->pitch,
                   (real *)c->features + (units.first * c->outputs + output) * plane + top * x.outputs,
                   c->outputs * plane, units.count, (bottom - top) * x.outputs);
    for (ptrdiff_t input = 0; input < c->inputs; input++) {
        const vec bias = bias_of(c, units, input, c->inputs);
        for (ptrdiff_t i = 0; i < size; i++) sums[i] = bias;
        for (ptrdiff_t tap_y = 0; tap_y < y.taps; tap_y++) {
            outputs_reaching(&y, tap_y, low, high, &first, &stop);
            for (ptrdiff_t tap_x = 0; tap_x < x.taps && first < stop; tap_x++)
                for (ptrdiff_t output = 0; output < c->outputs; output++) {
                    const ptrdiff_t k = output * c->depth + (input * y.taps + tap_y) * x.taps + tap_x;
                    const vec weight = load((real *)c->packed + k * width + units.first % c->groups, LANES);
                    const vec *from = grads + output * c->pitch + (first - top) * x.outputs;
                    vec *to = sums + (first * y.stride + tap_y * y.dilation - low) * x.padded + tap_x * x.dilation;
                    if (x.outputs == 1) add_scaled(to, y.stride * x.padded, from, stop - first, weight);
                    else
                        for (ptrdiff_t row = first; row < stop; row++, from += x.outputs, to += y.stride * x.padded)
                            add_scaled(to, x.stride, from, x.outputs, weight);
                }
        }
        real *image = (real *)c->image + ((units.first * c->inputs + input) * y.size + units.top) * x.size;
        unpad_rows(image, c->inputs * y.size * x.size, (real *)sums, LANES, units.count, &x, units.rows);
    }
}

#endif
