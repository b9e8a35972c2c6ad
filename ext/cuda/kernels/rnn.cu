// The element-wise half of a recurrent step. A block takes one sequence, whose row in the packed arrays is `first` +
// its number. native/simd/cells.c has the formulas. H is the hidden size, and G the number of gates times H.
#include "common.cuh"

enum { LSTM, GRU, TANH, RELU };

// The planes of `fields` (planes, rows, H). A cell has only as many as it uses. MEMORY is the old c of an LSTM, and
// the state's term in the candidate of a GRU.
enum { H_MASKED, H_BEFORE, MEMORY, C_AFTER, SQUASHED, NORMAL_C };

// The whole block: normal = (x - mean) * scale. Returns the scale. `normal` may be `x`.
template <typename T>
__device__ T normalise(Index size, const T* x, T* normal) {
    double sum = 0, squares = 0;
    FOR_IN_BLOCK(i, size) sum += x[i];
    const double mean = block_sum(sum) / size;
    FOR_IN_BLOCK(i, size) squares += (x[i] - mean) * (x[i] - mean);
    const double scale = 1 / sqrt(block_sum(squares) / size + 1e-5);
    FOR_IN_BLOCK(i, size) normal[i] = (x[i] - mean) * scale;
    __syncthreads();
    return scale;
}

// Takes an element's gradient of `normal * gain` to that of x.
template <typename T>
struct NormalSlope {
    T mean, moment, scale;
    __device__ T operator()(T grad, T normal, T gain) const { return (grad * gain - mean - normal * moment) * scale; }
};

template <typename T>
__device__ NormalSlope<T> normal_slope(Index size, const T* grad, const T* normal, const T* gain, T scale) {
    T sum = 0, moment = 0;
    FOR_IN_BLOCK(i, size) sum += grad[i] * gain[i], moment += grad[i] * gain[i] * normal[i];
    return {block_sum(sum) / size, block_sum(moment) / size, scale};
}

template <typename T>
__device__ void normalise_backward(Index size, T* out, const T* grad, const T* normal, const T* gain, T scale) {
    const auto slope = normal_slope(size, grad, normal, gain, scale);
    FOR_IN_BLOCK(i, size) out[i] = slope(grad[i], normal[i], gain[i]);
}

template <typename T>
__device__ T affine(T x, const T* gain, const T* bias, Index i) {
    return (gain ? x * gain[i] : x) + (bias ? bias[i] : 0);
}

// With gains, the two products are left normalised. `masked` is h * factors, for the next product; it may be `h`.
template <typename T>
__global__ void step_forward(Index first, Index count, int cell, View<T> from_input, View<T> from_state, View<T> gates,
                             View<T> fields, View<T> scales, View<T> h, View<T> c, View<T> masked,
                             View<const T> factors, View<T> output, const T* bias_ih, const T* bias_hh,
                             const T* peepholes, const T* gain_ih, const T* gain_hh, const T* gain_c, const T* bias_c) {
    const Index H = h.size[1], G = gates.size[1], joint = cell == GRU ? 2 * H : G;
    FOR_EACH_ROW(sequence, count) {
        const Index row = first + sequence;
        T *input = &from_input(row, 0), *state = &from_state(row, 0), *gate = &gates(row, 0);
        for (Index part = 0, start = 0; gain_ih && start < G; part++, start += joint) {
            const T input_scale = normalise(part ? H : joint, input + start, input + start);
            const T state_scale = normalise(part ? H : joint, state + start, state + start);
            if (threadIdx.x == 0) scales(row, 2 * part) = input_scale, scales(row, 2 * part + 1) = state_scale;
        }
        const auto input_term = [&](Index j) { return affine(input[j], gain_ih, bias_ih, j); };
        const auto state_term = [&](Index j) { return affine(state[j], gain_hh, bias_hh, j); };
        const auto both = [&](Index j) { return input_term(j) + state_term(j); };
        const auto advance = [&](Index i, T next) {
            fields(H_MASKED, row, i) = masked(sequence, i);
            if (factors) masked(sequence, i) = next * factors(sequence, i);
            output(row, i) = h(sequence, i) = next;
        };
        if (cell == LSTM) {
            FOR_IN_BLOCK(i, H) {
                const T before = fields(MEMORY, row, i) = c(sequence, i);
                gate[i] = sigmoid(both(i) + (peepholes ? peepholes[i] * before : 0));
                gate[H + i] = sigmoid(both(H + i) + (peepholes ? peepholes[H + i] * before : 0));
                gate[2 * H + i] = tanh(both(2 * H + i));
                const T after = gate[H + i] * before + gate[i] * gate[2 * H + i];
                gate[3 * H + i] = sigmoid(both(3 * H + i) + (peepholes ? peepholes[2 * H + i] * after : 0));
                fields(C_AFTER, row, i) = c(sequence, i) = after;
            }
            if (gain_c) {
                const T scale = normalise(H, &fields(C_AFTER, row, 0), &fields(NORMAL_C, row, 0));
                if (threadIdx.x == 0) scales(row, 4) = scale;
            }
            FOR_IN_BLOCK(i, H) {
                const T shown = gain_c ? affine(fields(NORMAL_C, row, i), gain_c, bias_c, i) : c(sequence, i);
                advance(i, gate[3 * H + i] * (fields(SQUASHED, row, i) = tanh(shown)));
            }
        } else if (cell == GRU) {
            FOR_IN_BLOCK(i, H) {
                const T before = fields(H_BEFORE, row, i) = h(sequence, i);
                const T memory = fields(MEMORY, row, i) = state_term(2 * H + i);
                gate[i] = sigmoid(both(i));
                gate[H + i] = sigmoid(both(H + i));
                const T candidate = gate[2 * H + i] = tanh(input_term(2 * H + i) + gate[i] * memory);
                advance(i, candidate + gate[H + i] * (before - candidate));
            }
        } else {
            FOR_IN_BLOCK(i, H) advance(i, gate[i] = cell == TANH ? tanh(both(i)) : at_least(both(i), T(0)));
        }
    }
}

// The gradient of h is `h_grad`, which bypassed the recurrent product, plus `masked_grad` * factors.
// `state_terms` is `input_terms` unless the cell is a GRU. Without gains, each product's gradient is its term's.
template <typename T>
__global__ void step_backward(Index first, Index count, int cell, View<T> input_terms, View<T> state_terms,
                              View<T> input_grads, View<T> state_grads, View<T> shown_grads, View<const T> from_input,
                              View<const T> from_state, View<const T> gates, View<const T> fields, View<const T> scales,
                              View<T> h_grad, View<T> c_grad, View<const T> masked_grad, View<const T> factors,
                              View<const T> output_grad, const T* peepholes, const T* gain_ih, const T* gain_hh,
                              const T* gain_c) {
    const Index H = h_grad.size[1], G = gates.size[1], joint = cell == GRU ? 2 * H : G;
    FOR_EACH_ROW(sequence, count) {
        const Index row = first + sequence;
        const T* gate = &gates(row, 0);
        T *term = &input_terms(row, 0), *state_term = &state_terms(row, 0);
        const auto incoming = [&](Index i) {
            return h_grad(sequence, i) + masked_grad(sequence, i) * (factors ? factors(sequence, i) : 1) +
                   (output_grad ? output_grad(row, i) : 0);
        };
        if (cell == LSTM) {
            FOR_IN_BLOCK(i, H) {  // Leaves in h_grad the gradient of what went under the tanh.
                const T dh = incoming(i), out = gate[3 * H + i], squashed = fields(SQUASHED, row, i);
                term[3 * H + i] = dh * squashed * out * (1 - out);
                h_grad(sequence, i) = dh * out * (1 - squashed * squashed);
                if (gain_c) shown_grads(row, i) = h_grad(sequence, i);
            }
            NormalSlope<T> slope = {};
            if (gain_c)
                slope = normal_slope<T>(H, &shown_grads(row, 0), &fields(NORMAL_C, row, 0), gain_c, scales(row, 4));
            FOR_IN_BLOCK(i, H) {
                const T in = gate[i], forget = gate[H + i], candidate = gate[2 * H + i], shown = h_grad(sequence, i);
                T dc = c_grad(sequence, i) + (gain_c ? slope(shown, fields(NORMAL_C, row, i), gain_c[i]) : shown);
                if (peepholes) dc += term[3 * H + i] * peepholes[2 * H + i];
                term[i] = dc * candidate * in * (1 - in);
                term[H + i] = dc * fields(MEMORY, row, i) * forget * (1 - forget);
                term[2 * H + i] = dc * in * (1 - candidate * candidate);
                c_grad(sequence, i) = dc * forget;
                if (peepholes) c_grad(sequence, i) += term[i] * peepholes[i] + term[H + i] * peepholes[H + i];
                h_grad(sequence, i) = 0;
            }
        } else if (cell == GRU) {
            FOR_IN_BLOCK(i, H) {
                const T dh = incoming(i), reset = gate[i], keep = gate[H + i], candidate = gate[2 * H + i];
                const T d_candidate = term[2 * H + i] = dh * (1 - keep) * (1 - candidate * candidate);
                state_term[i] = term[i] = d_candidate * fields(MEMORY, row, i) * reset * (1 - reset);
                state_term[H + i] = term[H + i] = dh * (fields(H_BEFORE, row, i) - candidate) * keep * (1 - keep);
                state_term[2 * H + i] = d_candidate * reset;
                h_grad(sequence, i) = dh * keep;
            }
        } else {
            FOR_IN_BLOCK(i, H) {
                term[i] = cell == TANH ? incoming(i) * (1 - gate[i] * gate[i]) : gate[i] <= 0 ? 0 : incoming(i);
                h_grad(sequence, i) = 0;
            }
        }
        if (!gain_ih) continue;
        __syncthreads();
        for (Index part = 0, start = 0; start < G; part++, start += joint) {
            normalise_backward<T>(part ? H : joint, &input_grads(row, start), term + start, &from_input(row, start),
                                  gain_ih + start, scales(row, 2 * part));
            normalise_backward<T>(part ? H : joint, &state_grads(row, start), state_term + start,
                                  &from_state(row, start), gain_hh + start, scales(row, 2 * part + 1));
        }
    }
}
