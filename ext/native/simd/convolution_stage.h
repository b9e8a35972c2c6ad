/* Where the windows of some output positions lie. Positions run on across rows and examples.

   Either the whole image has been padded beforehand, or each task stages it: it copies the padded rows that its own
   windows read, `band` inputs at a time. That spares a pass through memory, and leaves the tiles few pages to walk. */
#ifndef PYDL_CONVOLUTION_STAGE_H
#define PYDL_CONVOLUTION_STAGE_H

#include "../convolution.h"
#include "../fetch.h"
#include "planes.h"

/* One example's share of the positions, and the padded rows that it reads. Staged, those lie one after another. */
typedef struct {
    ptrdiff_t example, column, count, top, rows;
} Strip;

/* The first strip of the positions [first, stop). */
INLINE Strip strip_of(const Convolution *c, ptrdiff_t first, ptrdiff_t stop) {
    const ptrdiff_t plane = c->y.outputs * c->x.outputs, at = first % plane, count = smaller(stop - first, plane - at);
    const ptrdiff_t top = at / c->x.outputs, last = (at + count - 1) / c->x.outputs;
    const ptrdiff_t rows = (last - top) * c->y.stride + (c->y.taps - 1) * c->y.dilation + 1;
    return (Strip){first / plane, at % c->x.outputs, count, top * c->y.stride, rows};
}

/* Where each window starts, from the start of its group's first plane. */
static void locate_windows(const Convolution *c, ptrdiff_t first, ptrdiff_t stop, ptrdiff_t *starts) {
    const ptrdiff_t width = c->x.padded, across = c->x.stride, down = c->y.stride * width, outputs = c->x.outputs;
    for (ptrdiff_t staged = 0; first < stop;) {
        const Strip strip = strip_of(c, first, stop);
        ptrdiff_t row = c->is_staged ? staged : strip.example * c->groups * c->inputs * c->pitch + strip.top * width;
        if (outputs == 1)
            for (ptrdiff_t i = 0; i < strip.count; i++) *starts++ = row + i * down;
        else
            for (ptrdiff_t left = strip.count, column = strip.column; left > 0; column = 0, row += down)
                for (; column < outputs && left > 0; column++, left--) *starts++ = row + column * across;
        first += strip.count, staged += strip.rows * width;
    }
}

/* The zeros stay in place for as long as the positions do. */
INLINE void clear_stage(const Convolution *c, real *planes) {
    if (c->y.padded != c->y.size || c->x.padded != c->x.size) memset(planes, 0, c->band * c->pitch * sizeof(real));
}

/* The rows of a strip that are not padding: the first, their count, and where they start in the image. */
typedef struct {
    ptrdiff_t top, rows;
    const real *start;
} Source;

INLINE Source source_of(const Convolution *c, Strip strip, ptrdiff_t channel) {
    const ptrdiff_t top = smaller(larger(strip.top - c->y.before, 0), c->y.size);
    const ptrdiff_t plane = strip.example * c->groups * c->inputs + channel;
    const ptrdiff_t rows = smaller(strip.top + strip.rows - c->y.before, c->y.size) - top;
    return (Source){top, rows, (real *)c->image + (plane * c->y.size + top) * c->x.size};
}

/* What `stage` will read for the first strip, to be fetched by `tiles` tiles. Nothing if that would stall them. */
static Trickle next_stage(const Convolution *c, ptrdiff_t first, ptrdiff_t stop, ptrdiff_t channel, ptrdiff_t count,
                          ptrdiff_t tiles) {
    enum { MOST_LINES = 80 };
    const Source source = source_of(c, strip_of(c, first, stop), channel);
    const ptrdiff_t row_bytes = c->x.size * sizeof(real), bytes = source.rows * row_bytes;
    const ptrdiff_t lines = count * (bytes / LINE_BYTES + 1) / tiles + 1;
    if (bytes < 1 || lines > MOST_LINES) return (Trickle){0};
    return (Trickle){(const char *)source.start, count, bytes, c->y.size * row_bytes, lines, 0};
}

/* Copy `count` channels into cleared `planes` (band, pitch). */
static void stage(const Convolution *c, ptrdiff_t first, ptrdiff_t stop, ptrdiff_t channel, ptrdiff_t count,
                  real *planes) {
    enum { FETCHED_AHEAD = 2, FETCHED_BYTES = 4096 }; /* Planes, and how much of each. */
    const Axis y = c->y, x = c->x;
    const ptrdiff_t plane = y.size * x.size;
    while (first < stop) {
        const Strip strip = strip_of(c, first, stop);
        const Source source = source_of(c, strip, channel);
        const ptrdiff_t rows = source.rows, target = (source.top + y.before - strip.top) * x.padded + x.before;
        for (ptrdiff_t i = 0; i < count && rows > 0; i++) {
            const real *from = source.start + i * plane;
            if (i + FETCHED_AHEAD < count)
                fetch_to_read((char *)(from + FETCHED_AHEAD * plane),
                              smaller(rows * x.size * sizeof(real), FETCHED_BYTES));
            copy_rows(planes + target + i * c->pitch, x.padded, from, rows, x.size);
        }
        first += strip.count, planes += strip.rows * x.padded;
    }
}

#endif
