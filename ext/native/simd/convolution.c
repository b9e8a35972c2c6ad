/* The table of convolution kernels, and the two that all kinds share. */
#include "convolution_narrow.h"
#include "convolution_wide.h"

static void pad(void *job, ptrdiff_t first, ptrdiff_t stop, void *unused) {
    const Padding *p = job;
    const int has_zeros = p->x.padded != p->x.size || p->y.padded != p->y.size;
    for (ptrdiff_t plane = first; plane < stop; plane++) {
        real *to = (real *)p->target + plane * p->pitch;
        if (has_zeros) memset(to, 0, p->pitch * sizeof(real));
        copy_rows(to + p->y.before * p->x.padded + p->x.before, p->x.padded,
                  (real *)p->source + plane * p->y.size * p->x.size, p->y.size, p->x.size);
    }
}

INLINE void add_spaced(real *restrict to, ptrdiff_t step, const real *restrict from, ptrdiff_t count) {
    if (step == 1)
        for (ptrdiff_t i = 0; i < count; i++) to[i] += from[i];
    else
        for (ptrdiff_t i = 0; i < count; i++) to[i * step] += from[i];
}

/* For one group. `packed` (batch, depth, y.outputs, x.outputs) has each window's share of each pixel that it reads. */
static void fold(void *job, ptrdiff_t first, ptrdiff_t stop, void *unused) {
    const Convolution *c = job;
    Axis y = c->y, x = c->x;
    if (x.padded == 1) x = c->y, y = c->x; /* One column lies in memory as one row does. */
    const ptrdiff_t size = y.size * x.size, positions = y.outputs * x.outputs;
    for (ptrdiff_t plane = first; plane < stop; plane++) {
        real *image = (real *)c->image + plane * size;
        const real bias = c->bias ? ((real *)c->bias)[plane % c->inputs] : 0;
        const real *shares = (real *)c->packed + plane * y.taps * x.taps * positions;
        for (ptrdiff_t i = 0; i < size; i++) image[i] = bias;
        for (ptrdiff_t tap_y = 0, top, bottom; tap_y < y.taps; tap_y++) {
            outputs_reaching(&y, tap_y, y.before, y.before + y.size, &top, &bottom);
            for (ptrdiff_t tap_x = 0, left, right; tap_x < x.taps; tap_x++, shares += positions) {
                outputs_reaching(&x, tap_x, x.before, x.before + x.size, &left, &right);
                for (ptrdiff_t row = top; row < bottom && left < right; row++) {
                    real *to = image + (row * y.stride + tap_y * y.dilation - y.before) * x.size;
                    add_spaced(to + (left * x.stride + tap_x * x.dilation - x.before), x.stride,
                               shares + row * x.outputs + left, right - left);
                }
            }
        }
    }
}

static void channel_sums(void *job, ptrdiff_t first, ptrdiff_t stop, void *scratch) {
    enum { RUN = 1024 }; /* Longer sums go on in double precision. */
    const Convolution *c = job;
    const ptrdiff_t plane = c->pitch;
    double *totals = scratch;
    for (; first < stop; first += RUN) {
        const ptrdiff_t count = smaller(RUN, stop - first);
        memset(totals, 0, count * sizeof(double));
        for (ptrdiff_t example = 0; example < c->batch; example++)
            for (ptrdiff_t channel = 0; channel < count; channel++)
                for (ptrdiff_t at = 0; at < plane; at += RUN) {
                    const real *from = (real *)c->features + (example * c->outputs + first + channel) * plane + at;
                    vec sum = splat(0), other = splat(0);
                    FOR_VECTORS(smaller(RUN, plane - at), {
                        const vec next = other + load(from + i, n);
                        other = sum, sum = next;
                    });
                    totals[channel] += sum_lanes(sum + other);
                }
        for (ptrdiff_t channel = 0; channel < count; channel++) ((real *)c->bias)[first + channel] = totals[channel];
    }
}

const ConvolutionKernels THIS_VARIANT(convolution) = {
    .lanes = LANES,
    .panel_columns = PANEL_VECTORS * LANES,
    .panel_depth = PANEL_DEPTH,
    .pad = pad,
    .channel_sums = channel_sums,
    .fold = fold,
    WIDE_KERNELS,
    .narrow_features = narrow_features,
    .narrow_image = narrow_image,
    .narrow_weights = narrow_weights,
    .pack_narrow = pack_narrow,
    .sum_narrow_weights = sum_narrow_weights,
};
