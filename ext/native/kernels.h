/* The vector kernels: one table of functions for each instruction set and precision, all built from simd/.

   A `void *` points at elements of the table's precision, and strides count elements. Kernels trust their
   arguments, run on the calling thread and allocate nothing. Arguments do not alias unless stated. */
#ifndef PYDL_KERNELS_H
#define PYDL_KERNELS_H

#include <stddef.h>
#include <stdint.h>

/* c (m, n) = a (m, k) @ b (k, n), plus c's old value if `accumulate`, else plus `bias` (n) unless it is NULL. */
typedef struct {
    ptrdiff_t m, n, k;
    char *a;
    ptrdiff_t a_row, a_column;
    char *b;
    ptrdiff_t b_row, b_column;
    char *c;
    ptrdiff_t c_row;
    char *bias;
    int accumulate;
} Product;

/* out[i] = f(a[i * a_step], b[i * b_step]) with steps of 0 or 1. `out` may be `a` or `b`. */
typedef void (*Map)(ptrdiff_t size, void *out, const void *a, ptrdiff_t a_step, const void *b, ptrdiff_t b_step);

typedef struct {
    const char *name;
    Map map;
} NamedMap;

/* log(sum(exp(x))) = peak + log_sum, kept apart so that huge logits lose no precision. */
typedef struct {
    double peak, log_sum;
} Normaliser;

/* One time step of a recurrent cell on `rows` sequences. G is the gate count times H, the hidden size. */
typedef struct {
    ptrdiff_t rows, hidden;
    char *gates;     /* (rows, G): forward turns the input products into the activations that backward reads */
    char *memory;    /* (rows, H): what else backward needs; LSTM: the old c, GRU: the candidate's recurrent product */
    char *h_before;  /* (rows, H): the old h */
    char *h, *c;     /* (rows, H): the running state, or in backward its gradient; updated in place */
    char *output;    /* (rows, H): forward writes the new h; backward reads its gradient, NULL for zero */
    ptrdiff_t output_row;
    char *recurrent; /* (rows, G): forward reads the recurrent products; a GRU's backward writes their gradient */
    char *gate_grads; /* (rows, G): backward writes the gradient of the input products */
} CellStep;

typedef struct {
    void (*forward)(const CellStep *);
    void (*backward)(const CellStep *);
} Cell;

enum { CELL_LSTM, CELL_GRU, CELL_TANH, CELL_RELU, CELL_COUNT };

/* One optimizer step's settings. Each rule reads the fields that it has. */
typedef struct {
    double rate, grad_scale, weight_decay, shrink;
    double momentum, dampening;
    int nesterov;
    double beta1, beta2, epsilon, second_moment_scale;
} StepSettings;

#define MAX_OPTIMIZER_STATES 3

/* Update `size` parameters and the same span of each state array. States that a rule does not use are NULL. */
typedef void (*UpdateRule)(ptrdiff_t size, void *parameter, const void *grad, char *const *states,
                           const StepSettings *);

typedef struct {
    ptrdiff_t itemsize;
    ptrdiff_t tile_rows, tile_columns;

    /* Copy `b` as consecutive panels, each a contiguous (k, tile_columns). The last is padded to that width. */
    void (*pack_b)(const Product *, void *packed);
    /* `packed_b` may be NULL, to read `b` itself, which must then have a column stride of 1. */
    void (*multiply)(const Product *, const void *packed_b);
    /* For a few rows of `a`, when both operands have a stride of 1 along k. Nothing is packed. */
    void (*dot_rows)(const Product *);

    const NamedMap *maps; /* Ends with a NULL name. */
    Map add;
    double (*sum_squares)(ptrdiff_t size, const void *x);
    /* out[i] = x[i] * scale, or 0 where a hash of (seed, first + i) falls below `threshold`. */
    void (*dropout)(ptrdiff_t size, void *out, const void *x, double scale, uint32_t threshold, uint64_t seed,
                    uint64_t first);

    Normaliser (*normaliser)(ptrdiff_t size, const void *logits);
    /* out = scale * softmax(logits) and out = log_softmax(logits). `out` may be `logits`. */
    void (*probabilities)(ptrdiff_t size, void *out, const void *logits, Normaliser, double scale);
    void (*log_probabilities)(ptrdiff_t size, void *out, const void *logits, Normaliser);

    Cell cells[CELL_COUNT];
    UpdateRule sgd, adam;
} Kernels;

typedef struct {
    const char *name;
    const Kernels *float32, *float64;
    int is_tuned; /* False on a processor family that the tiles were not designed for. */
} InstructionSet;

#define MAX_INSTRUCTION_SETS 3

/* List what this processor can run, slowest first, and return how many. */
int usable_instruction_sets(InstructionSet *sets);

#endif
