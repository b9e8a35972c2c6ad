/* Each lane of a vector has a plane of its own, so that any window and any stride fill the vectors. */
#include "../pooling.h"

#include "planes.h"

typedef struct {
    ptrdiff_t planes, top, bottom, low, size;
    ptrdiff_t at; /* Where the band starts in the output. */
    vec *input, *output;
} Band;

static Band load_band(const Pooling *p, ptrdiff_t index, vec *workspace) {
    const ptrdiff_t first = index / p->bands * LANES, plane = p->y.size * p->x.size;
    Band band = {.planes = smaller(LANES, p->planes - first), .top = index % p->bands * p->band, .input = workspace};
    ptrdiff_t high;
    band.bottom = smaller(band.top + p->band, p->y.outputs);
    band.size = (band.bottom - band.top) * p->x.outputs;
    band.at = (first * p->y.outputs + band.top) * p->x.outputs;
    rows_read(&p->y, band.top, band.bottom, &band.low, &high);
    band.output = workspace + (high - band.low) * p->x.size;
    into_lanes(workspace, (real *)p->input + first * plane + band.low * p->x.size, plane, band.planes,
               band.output - workspace);
    return band;
}

INLINE void store_band(const Pooling *p, const Band *band, char *array, const vec *values) {
    out_of_lanes((real *)array + band->at, p->y.outputs * p->x.outputs, values, band->planes, band->size);
}

/* The first of equal values wins, and the last NaN. */
INLINE void window_maximum(const vec *input, ptrdiff_t width, const int64_t *rows, const ptrdiff_t row_count,
                           const int64_t *columns, const ptrdiff_t column_count, vec *value, vec *place) {
    const real_bits first = row_count && column_count ? rows[0] * width + columns[0] : -1;
    vec best = splat(-INFINITY), where = (vec)(first + (mask){0});
    for (ptrdiff_t i = 0; i < row_count; i++)
        for (ptrdiff_t j = 0; j < column_count; j++) {
            const ptrdiff_t at = rows[i] * width + columns[j];
            const vec next = input[at];
            const mask wins = (mask)(next > best) | (mask)(next != next);
            best = choose(wins, next, best), where = choose(wins, (vec)((real_bits)at + (mask){0}), where);
        }
    *value = best, *place = where;
}

static void maximum(void *job, ptrdiff_t index, void *workspace) {
    const Pooling *p = job;
    const Taps y = p->y, x = p->x;
    const Band band = load_band(p, index, workspace);
    const vec *input = band.input - band.low * x.size;
    vec *value = band.output, *place = value + band.size;
    for (ptrdiff_t row = band.top; row < band.bottom; row++) {
        const int64_t *rows = y.sources + y.starts[row], row_count = y.starts[row + 1] - y.starts[row];
        for (ptrdiff_t column = 0; column < x.outputs; column++, value++, place++) {
            const int64_t *columns = x.sources + x.starts[column], count = x.starts[column + 1] - x.starts[column];
            /* Constant counts let the compiler unroll the short loops. */
            if (row_count == 2 && count == 2) window_maximum(input, x.size, rows, 2, columns, 2, value, place);
            else if (count == 3) window_maximum(input, x.size, rows, row_count, columns, 3, value, place);
            else if (count == 1) window_maximum(input, x.size, rows, row_count, columns, 1, value, place);
            else window_maximum(input, x.size, rows, row_count, columns, count, value, place);
        }
    }
    store_band(p, &band, p->output, band.output);
    if (p->places) store_band(p, &band, p->places, band.output + band.size);
}

static void scatter(void *job, ptrdiff_t first, ptrdiff_t stop, void *unused) {
    const Pooling *p = job;
    const ptrdiff_t size = p->y.size * p->x.size, outputs = p->y.outputs * p->x.outputs;
    for (ptrdiff_t plane = first; plane < stop; plane++) {
        real *to = memset((real *)p->input + plane * size, 0, size * sizeof(real));
        const real *from = (real *)p->output + plane * outputs;
        const real_bits *places = (real_bits *)p->places + plane * outputs;
        for (ptrdiff_t i = 0; i < outputs; i++)
            if (places[i] >= 0) to[places[i]] += from[i];
    }
}

#define LONGEST_RUN 512 /* A longer window goes by halves, so that the error does not grow with its length. */

static vec weighted_halves(const Taps *taps, ptrdiff_t first, ptrdiff_t stop, const vec *input, ptrdiff_t step);

/* Of the taps [first, stop), along an axis whose elements are `step` apart. */
INLINE vec weighted_sum(const Taps *taps, ptrdiff_t first, ptrdiff_t stop, const vec *input, ptrdiff_t step) {
    if (stop - first > LONGEST_RUN) return weighted_halves(taps, first, stop, input, step);
    vec sum = splat(0);
    for (ptrdiff_t k = first; k < stop; k++) sum += input[taps->sources[k] * step] * (real)taps->weights[k];
    return sum;
}

static vec weighted_halves(const Taps *taps, ptrdiff_t first, ptrdiff_t stop, const vec *input, ptrdiff_t step) {
    const ptrdiff_t middle = (first + stop) / 2;
    return weighted_sum(taps, first, middle, input, step) + weighted_sum(taps, middle, stop, input, step);
}

/* Blend the rows into one line, then the columns of that line. */
static void resample(void *job, ptrdiff_t index, void *workspace) {
    const Pooling *p = job;
    const Taps y = p->y, x = p->x;
    const Band band = load_band(p, index, workspace);
    const vec *input = band.input - band.low * x.size;
    vec *output = band.output, *line = output + band.size;
    for (ptrdiff_t row = band.top; row < band.bottom; row++) {
        const ptrdiff_t first = y.starts[row], stop = y.starts[row + 1];
        if (x.size == 1 || stop - first > LONGEST_RUN)
            for (ptrdiff_t i = 0; i < x.size; i++) line[i] = weighted_sum(&p->y, first, stop, input + i, x.size);
        else {
            memset(line, 0, x.size * sizeof(vec));
            for (ptrdiff_t k = first; k < stop; k++) {
                const vec *from = input + y.sources[k] * x.size, weight = splat((real)y.weights[k]);
                for (ptrdiff_t i = 0; i < x.size; i++) line[i] += from[i] * weight;
            }
        }
        for (ptrdiff_t column = 0; column < x.outputs; column++)
            *output++ = weighted_sum(&p->x, x.starts[column], x.starts[column + 1], line, 1);
    }
    store_band(p, &band, p->output, band.output);
}

const PoolingKernels THIS_VARIANT(pooling) = {
    .lanes = LANES, .maximum = maximum, .resample = resample, .scatter = scatter};
