/* The element-wise half of each recurrent cell's time step, forward and backward.
   A cell is written for one sequence. DEFINE_CELL puts around it what all cells share. */
#include "../cells.h"
#include "cell_norm.h"
#include "activations.h"

/* One sequence's share of a CellStep. */
typedef struct {
    ptrdiff_t H, G;
    int is_normalised, has_peepholes;
    real *gates, *memory, *h_before, *from_input, *from_state, *normal_c, *scales;
    real *h, *c, *output, *vectors, *vector_grads;
} CellRow;

INLINE real *row_of(char *matrix, ptrdiff_t row, ptrdiff_t stride) {
    return matrix ? (real *)matrix + row * stride : NULL;
}

INLINE CellRow cell_row(const CellStep *step, ptrdiff_t row, int gate_count) {
    const Record field = step->record;
    const ptrdiff_t H = step->hidden;
    real *record = (real *)step->records + row * field.size;
    return (CellRow){
        .H = H, .G = gate_count * H, .is_normalised = step->is_normalised, .has_peepholes = step->has_peepholes,
        .gates = record, .memory = record + field.memory, .h_before = record + field.h_before,
        .from_input = record + field.from_input, .from_state = record + field.from_state,
        .normal_c = record + field.normal_c, .scales = record + field.scales,
        .h = row_of(step->h, row, H), .c = row_of(step->c, row, H),
        .output = row_of(step->output, row, step->output_row),
        .vectors = (real *)step->vectors, .vector_grads = (real *)step->vector_grads,
    };
}

/* Inside FOR_VECTORS, with `at` the row. */
#define GATE(index) load(at.gates + (index) * at.H + i, n)
#define SET_GATE(index, value) store(at.gates + (index) * at.H + i, value, n)
#define VECTOR(name) (at.vectors + (name) * at.G)
#define VECTOR_GRAD(name) (at.vector_grads + (name) * at.G)

INLINE void add_to(real *total, vec value, int n) { store(total, load(total, n) + value, n); }

INLINE void advance(CellRow at, ptrdiff_t i, int n, vec h) {
    store(at.h_before + i, load(at.h + i, n), n);
    store(at.h + i, h, n);
    store(at.output + i, h, n);
}

INLINE vec take_h_grad(CellRow at, ptrdiff_t i, int n) {
    return at.output ? load(at.h + i, n) + load(at.output + i, n) : load(at.h + i, n);
}

/* Short loops overlap more of their iterations than one long dependent chain would. */
static void apply_sigmoid(real *x, ptrdiff_t size) {
    FOR_VECTORS(size, { store(x + i, sigmoid_vec(load(x + i, n)), n); });
}

static void apply_tanh(real *x, ptrdiff_t size) { FOR_VECTORS(size, { store(x + i, tanh_vec(load(x + i, n)), n); }); }

/* Gates (in, forget, candidate, out): c' = forget c + in candidate, h' = out tanh(c').
   Through peepholes, `in` and `forget` see c, and `out` sees c'. Only the c' under the tanh is normalised. */
INLINE void lstm_row_forward(CellRow at) {
    const ptrdiff_t H = at.H;
    if (at.has_peepholes)
        FOR_VECTORS(H, {
            SET_GATE(0, GATE(0) + load(VECTOR(PEEPHOLE) + i, n) * load(at.c + i, n));
            SET_GATE(1, GATE(1) + load(VECTOR(PEEPHOLE) + H + i, n) * load(at.c + i, n));
        });
    apply_sigmoid(at.gates, 2 * H);
    apply_tanh(at.gates + 2 * H, H);
    FOR_VECTORS(H, {
        vec c_before = load(at.c + i, n), c = GATE(1) * c_before + GATE(0) * GATE(2);
        store(at.memory + i, c_before, n);
        store(at.c + i, c, n);
        if (at.has_peepholes) SET_GATE(3, GATE(3) + load(VECTOR(PEEPHOLE) + 2 * H + i, n) * c);
    });
    apply_sigmoid(at.gates + 3 * H, H);
    const real *shown = at.is_normalised ? at.h_before : at.c; /* h_before is free until `advance`. */
    if (at.is_normalised)
        at.scales[4] = normalise_row(H, at.c, at.normal_c, VECTOR(GAIN_C), VECTOR(BIAS_C), at.h_before);
    FOR_VECTORS(H, { advance(at, i, n, GATE(3) * tanh_vec(load(shown + i, n))); });
}

/* The first loop leaves in `h` the gradient of what went under the tanh. */
INLINE void lstm_row_backward(CellRow at) {
    const ptrdiff_t H = at.H;
    FOR_VECTORS(H, {
        vec shown = at.is_normalised
                        ? load(at.normal_c + i, n) * load(VECTOR(GAIN_C) + i, n) + load(VECTOR(BIAS_C) + i, n)
                        : GATE(1) * load(at.memory + i, n) + GATE(0) * GATE(2);
        vec squashed = tanh_vec(shown), dh = take_h_grad(at, i, n), out = GATE(3);
        store(at.h + i, tanh_grad(squashed, dh * out), n);
        SET_GATE(3, sigmoid_grad(out, dh * squashed));
    });
    if (at.is_normalised) {
        FOR_VECTORS(H, { add_to(VECTOR_GRAD(BIAS_C) + i, load(at.h + i, n), n); });
        normalise_row_backward(H, at.h, at.normal_c, at.scales[4], VECTOR(GAIN_C), VECTOR_GRAD(GAIN_C));
    }
    const real *through_tanh = at.is_normalised ? at.normal_c : at.h;
    FOR_VECTORS(H, {
        vec in = GATE(0), forget = GATE(1), candidate = GATE(2), c_before = load(at.memory + i, n);
        vec dc = load(at.c + i, n) + load(through_tanh + i, n);
        if (at.has_peepholes) dc += GATE(3) * load(VECTOR(PEEPHOLE) + 2 * H + i, n);
        vec d_in = sigmoid_grad(in, dc * candidate), d_forget = sigmoid_grad(forget, dc * c_before);
        vec dc_before = dc * forget;
        if (at.has_peepholes) {
            dc_before += d_in * load(VECTOR(PEEPHOLE) + i, n) + d_forget * load(VECTOR(PEEPHOLE) + H + i, n);
            add_to(VECTOR_GRAD(PEEPHOLE) + i, d_in * c_before, n);
            add_to(VECTOR_GRAD(PEEPHOLE) + H + i, d_forget * c_before, n);
            add_to(VECTOR_GRAD(PEEPHOLE) + 2 * H + i, GATE(3) * (forget * c_before + in * candidate), n);
        }
        SET_GATE(0, d_in);
        SET_GATE(1, d_forget);
        SET_GATE(2, tanh_grad(candidate, dc * in));
        store(at.c + i, dc_before, n);
        store(at.h + i, splat(0), n);
    });
}

/* Gates (reset, keep, candidate): candidate = tanh(input + reset memory), h' = keep h + (1 - keep) candidate. */
INLINE void gru_row_forward(CellRow at) {
    apply_sigmoid(at.gates, 2 * at.H);
    FOR_VECTORS(at.H, { SET_GATE(2, GATE(2) + GATE(0) * load(at.memory + i, n)); });
    apply_tanh(at.gates + 2 * at.H, at.H);
    FOR_VECTORS(at.H, { advance(at, i, n, GATE(2) + GATE(1) * (load(at.h + i, n) - GATE(2))); });
}

INLINE void gru_row_backward(CellRow at) {
    FOR_VECTORS(at.H, {
        vec reset = GATE(0), keep = GATE(1), candidate = GATE(2), dh = take_h_grad(at, i, n);
        vec d_candidate = tanh_grad(candidate, dh * (1 - keep));
        SET_GATE(0, sigmoid_grad(reset, d_candidate * load(at.memory + i, n)));
        SET_GATE(1, sigmoid_grad(keep, dh * (load(at.h_before + i, n) - candidate)));
        SET_GATE(2, d_candidate);
        store(at.memory + i, d_candidate * reset, n);
        store(at.h + i, dh * keep, n);
    });
}

/* h' = activation(gate). */
#define DEFINE_PLAIN_ROWS(activation)                                       \
    INLINE void activation##_row_forward(CellRow at) {                      \
        FOR_VECTORS(at.H, {                                                 \
            vec h = activation##_vec(GATE(0));                              \
            SET_GATE(0, h);                                                 \
            advance(at, i, n, h);                                           \
        });                                                                 \
    }                                                                       \
    INLINE void activation##_row_backward(CellRow at) {                     \
        FOR_VECTORS(at.H, {                                                 \
            SET_GATE(0, activation##_grad(GATE(0), take_h_grad(at, i, n))); \
            store(at.h + i, splat(0), n);                                   \
        });                                                                 \
    }
DEFINE_PLAIN_ROWS(tanh)
DEFINE_PLAIN_ROWS(relu)

/* Normalise each product into the gates: the `joint` columns together, and a GRU's candidate apart. */
static void normalise_products(const CellStep *step, int gate_count) {
    for (ptrdiff_t row = 0; row < step->rows; row++) {
        const CellRow at = cell_row(step, row, gate_count);
        const ptrdiff_t H = at.H, J = step->joint;
        real *input = at.from_input, *state = at.from_state;
        at.scales[0] = normalise_row(J, input, input, VECTOR(GAIN_IH), VECTOR(BIAS_IH), at.gates);
        at.scales[1] = normalise_row(J, state, state, VECTOR(GAIN_HH), at.gates, at.gates);
        if (J == at.G) continue;
        at.scales[2] = normalise_row(H, input + J, input + J, VECTOR(GAIN_IH) + J, VECTOR(BIAS_IH) + J, at.gates + J);
        at.scales[3] = normalise_row(H, state + J, state + J, VECTOR(GAIN_HH) + J, VECTOR(BIAS_HH) + J, at.memory);
    }
}

static void normalise_products_backward(const CellStep *step, int gate_count) {
    for (ptrdiff_t row = 0; row < step->rows; row++) {
        const CellRow at = cell_row(step, row, gate_count);
        const ptrdiff_t H = at.H, J = step->joint;
        real *input_grad = VECTOR_GRAD(GAIN_IH), *state_grad = VECTOR_GRAD(GAIN_HH);
        normalise_row_backward(J, at.gates, at.from_input, at.scales[0], VECTOR(GAIN_IH), input_grad);
        normalise_row_backward(J, at.gates, at.from_state, at.scales[1], VECTOR(GAIN_HH), state_grad);
        if (J == at.G) continue;
        normalise_row_backward(H, at.gates + J, at.from_input + J, at.scales[2], VECTOR(GAIN_IH) + J, input_grad + J);
        normalise_row_backward(H, at.memory, at.from_state + J, at.scales[3], VECTOR(GAIN_HH) + J, state_grad + J);
    }
}

/* total (size) += the sum of a field of the step's records. It goes along the rows: going down them, the processor
   would prefetch the next thread's records and take them from its cache. */
static void add_up(const CellStep *step, const real *field, ptrdiff_t size, real *total) {
    const ptrdiff_t rows = step->rows, stride = step->record.size;
    ptrdiff_t row = 0;
    for (; row + 4 <= rows; row += 4, field += 4 * stride)
        FOR_VECTORS(size, {
            vec pair = load(field + i, n) + load(field + stride + i, n);
            add_to(total + i, pair + (load(field + 2 * stride + i, n) + load(field + 3 * stride + i, n)), n);
        });
    for (; row < rows; row++, field += stride) FOR_VECTORS(size, { add_to(total + i, load(field + i, n), n); });
}

static void add_bias_grads(const CellStep *step, int gate_count) {
    const CellRow at = cell_row(step, 0, gate_count);
    add_up(step, at.gates, at.G, VECTOR_GRAD(BIAS_IH));
    add_up(step, at.memory, at.G - step->joint, VECTOR_GRAD(BIAS_HH) + step->joint);
}

#define DEFINE_CELL(name, gate_count)                                                                      \
    static void name##_cell_forward(const CellStep *step) {                                                \
        if (step->is_normalised) normalise_products(step, gate_count);                                     \
        for (ptrdiff_t row = 0; row < step->rows; row++) name##_row_forward(cell_row(step, row, gate_count)); \
    }                                                                                                      \
    static void name##_cell_backward(const CellStep *step) {                                               \
        for (ptrdiff_t row = 0; row < step->rows; row++) name##_row_backward(cell_row(step, row, gate_count)); \
        add_bias_grads(step, gate_count);                                                                  \
        if (step->is_normalised) normalise_products_backward(step, gate_count);                            \
    }
DEFINE_CELL(lstm, 4)
DEFINE_CELL(gru, 3)
DEFINE_CELL(tanh, 1)
DEFINE_CELL(relu, 1)

static void mask_state(const CellStep *step, const void *factors) {
    for (ptrdiff_t row = 0, H = step->hidden; row < step->rows; row++) {
        real *masked = (real *)step->records + row * step->record.size + step->record.h_masked;
        const real *h = (real *)step->h + row * H, *factor = (const real *)factors + row * H;
        FOR_VECTORS(H, { store(masked + i, load(h + i, n) * load(factor + i, n), n); });
    }
}

static void add_masked(const CellStep *step, const void *factors, const void *grads) {
    real *h = (real *)step->h;
    const ptrdiff_t size = step->rows * step->hidden;
    FOR_VECTORS(size, { add_to(h + i, load((const real *)grads + i, n) * load((const real *)factors + i, n), n); });
}

const CellKernels THIS_VARIANT(cell) = {
    .cells = {
        [CELL_LSTM] = {lstm_cell_forward, lstm_cell_backward},
        [CELL_GRU] = {gru_cell_forward, gru_cell_backward},
        [CELL_TANH] = {tanh_cell_forward, tanh_cell_backward},
        [CELL_RELU] = {relu_cell_forward, relu_cell_backward},
    },
    .mask_state = mask_state,
    .add_masked = add_masked,
};
