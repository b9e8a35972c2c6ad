#include "../softmax_grad.h"
#include "functions.h"

/* The sum of a[i] b[i], or of a[i] alone if `b` is NULL. Runs are added in double precision, as in softmax.h. */
INLINE real total_of(ptrdiff_t size, const real *a, const real *b) {
    enum { RUN = 128 * LANES };
    double total = 0;
    for (ptrdiff_t start = 0; start < size; start += RUN) {
        vec sums = {0};
        FOR_VECTORS(smaller(RUN, size - start), {
            sums += b ? load(a + start + i, n) * load(b + start + i, n) : load(a + start + i, n);
        });
        total += sum_lanes(sums);
    }
    return (real)total;
}

static void of_softmax(ptrdiff_t size, void *out, const void *result, const void *grad) {
    const real *p = result, *g = grad, expected = total_of(size, g, p);
    FOR_VECTORS(size, { store((real *)out + i, load(p + i, n) * (load(g + i, n) - expected), n); });
}

static void of_log_softmax(ptrdiff_t size, void *out, const void *result, const void *grad) {
    const real *log_p = result, *g = grad, total = total_of(size, g, NULL);
    if (total == 0) memmove(out, g, size * sizeof(real)); /* An unused row may be wholly masked, and so NaN. */
    else FOR_VECTORS(size, { store((real *)out + i, load(g + i, n) - exp_bounded(load(log_p + i, n)) * total, n); });
}

const SoftmaxGradKernels THIS_VARIANT(softmax_grad) = {of_softmax, of_log_softmax};
