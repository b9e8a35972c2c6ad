// The element-wise half of a recurrent step, for one sequence, by a whole block. native/simd/cells.c has the formulas.
//
// The state is behind pointers that only this block uses, and a thread touches the same units of it at every step.
// Several blocks may repeat one step, each on its own copy of the state. Only the one that `leads` writes anything else.

enum { LSTM, GRU, TANH, RELU };

// The planes of `fields`. A cell has only as many as it uses. MEMORY is the old c of an LSTM, and the state's term in
// the candidate of a GRU.
enum { H_MASKED, H_BEFORE, MEMORY, C_AFTER, SQUASHED, NORMAL_C };

template <typename T>
struct Cell {
    int kind, H, G;  // G is the number of gates times H.
    View<const T> factors;  // (batch, H), on h as it enters the recurrent product.
    const T* bias_ih;
    const T* bias_hh;
    const T* peepholes;
    const T* gain_ih;
    const T* gain_hh;
    const T* gain_c;
    const T* bias_c;
    // What forward keeps for backward, if anything: (rows, G) and (planes, rows, H).
    View<T> gates, fields;
    // With gains, also the input's and the state's normalised products (2, rows, G), and five scales for each row.
    View<T> normals, scales;
};

template <typename T>
struct Forward {
    View<const T> from_input;  // The two products, (rows, G).
    View<T> from_state;
    View<T> output, h, c;
};

// A term is a product's part of the gates. Without gains, each product's gradient is its term's, in the same array.
// `state_terms` is `input_terms` unless the cell is a GRU.
template <typename T>
struct Backward {
    View<T> input_terms, state_terms, input_grads, state_grads;  // (rows, G)
    View<T> shown_grads;  // (rows, H), of the normalised c after its gain.
    View<const T> output_grad;
    View<T> h_grad, c_grad;
};

template <typename T>
__device__ T times_factor(const Cell<T>& cell, T x, Index sequence, Index i) {
    return cell.factors ? x * cell.factors(sequence, i) : x;
}

struct Moments {
    double mean, scale;
    __device__ double normal(double x) const { return (x - mean) * scale; }
};

template <typename T>
__device__ __noinline__ Moments moments_of(int size, const T* x) {
    double sum = 0, squares = 0;
    FOR_IN_BLOCK(i, size) sum += x[i];
    const double mean = block_sum(sum) / size;
    FOR_IN_BLOCK(i, size) squares += (x[i] - mean) * (x[i] - mean);
    return {mean, 1 / sqrt(block_sum(squares) / size + 1e-5)};
}

// `masked` is h * factors, for the next product. It may be `h`.
template <typename T>
__device__ void cell_forward(const Cell<T>& cell, const Forward<T>& arrays, Index row, Index sequence, T* h, T* c,
                             T* masked, bool leads) {
    const int H = cell.H, G = cell.G, joint = cell.kind == GRU ? 2 * H : G;
    const bool keeps = leads && cell.gates;
    const T *input = &arrays.from_input(row, 0), *state = &arrays.from_state(row, 0);
    const auto keep = [&](int field, Index i, T value) {
        if (keeps) cell.fields(field, row, i) = value;
        return value;
    };
    const auto advance = [&](Index i, T next) {
        masked[i] = times_factor(cell, next, sequence, i);
        h[i] = next;
        if (leads) arrays.output(row, i) = next;
    };

    Moments of_input[2] = {}, of_state[2] = {};  // A GRU's candidate is normalised apart from its gates.
#pragma unroll
    for (int part = 0; part < 2; part++) {
        if (!cell.gain_ih || part * joint == G) continue;
        of_input[part] = moments_of(part ? H : joint, input + part * joint);
        of_state[part] = moments_of(part ? H : joint, state + part * joint);
        if (!keeps || threadIdx.x > 0) continue;
        cell.scales(row, 2 * part) = of_input[part].scale, cell.scales(row, 2 * part + 1) = of_state[part].scale;
    }

    FOR_IN_BLOCK(i, H) {
        // All the loads come first, so that they wait for memory together.
        T x[4] = {}, s[4] = {}, x_bias[4] = {}, s_bias[4] = {}, gate[4] = {};
#pragma unroll
        for (int g = 0; g < 4; g++) {
            if (g * H >= G) continue;
            x[g] = input[g * H + i], s[g] = state[g * H + i];
            if (cell.bias_ih) x_bias[g] = cell.bias_ih[g * H + i];
            if (cell.bias_hh) s_bias[g] = cell.bias_hh[g * H + i];
        }
#pragma unroll
        for (int g = 0; g < 4; g++) {
            if (cell.gain_ih && g * H < G) {
                x[g] = g * H < joint ? of_input[0].normal(x[g]) : of_input[1].normal(x[g]);
                s[g] = g * H < joint ? of_state[0].normal(s[g]) : of_state[1].normal(s[g]);
                if (keeps) cell.normals(0, row, g * H + i) = x[g], cell.normals(1, row, g * H + i) = s[g];
                x[g] *= cell.gain_ih[g * H + i], s[g] *= cell.gain_hh[g * H + i];
            }
            x[g] += x_bias[g], s[g] += s_bias[g];
        }
        keep(H_MASKED, i, masked[i]);
        if (cell.kind == LSTM) {
            const T* peepholes = cell.peepholes;
            const T before = keep(MEMORY, i, c[i]);
            gate[0] = sigmoid(x[0] + s[0] + (peepholes ? peepholes[i] * before : 0));
            gate[1] = sigmoid(x[1] + s[1] + (peepholes ? peepholes[H + i] * before : 0));
            gate[2] = tanh(x[2] + s[2]);
            const T after = c[i] = keep(C_AFTER, i, gate[1] * before + gate[0] * gate[2]);
            gate[3] = sigmoid(x[3] + s[3] + (peepholes ? peepholes[2 * H + i] * after : 0));
            if (cell.gain_c) h[i] = gate[3];  // It waits there until the moments of c are known.
            else advance(i, gate[3] * keep(SQUASHED, i, tanh(after)));
        } else if (cell.kind == GRU) {
            gate[0] = sigmoid(x[0] + s[0]);
            gate[1] = sigmoid(x[1] + s[1]);
            gate[2] = tanh(x[2] + gate[0] * keep(MEMORY, i, s[2]));
            advance(i, gate[2] + gate[1] * (keep(H_BEFORE, i, h[i]) - gate[2]));
        } else {
            advance(i, gate[0] = cell.kind == TANH ? tanh(x[0] + s[0]) : at_least(x[0] + s[0], T(0)));
        }
#pragma unroll
        for (int g = 0; g < 4; g++)
            if (keeps && g * H < G) cell.gates(row, g * H + i) = gate[g];
    }

    if (!cell.gain_c) return;
    const Moments of_c = moments_of<T>(H, c);
    if (keeps && threadIdx.x == 0) cell.scales(row, 4) = of_c.scale;
    FOR_IN_BLOCK(i, H) {
        const T shown = keep(NORMAL_C, i, of_c.normal(c[i])) * cell.gain_c[i] + (cell.bias_c ? cell.bias_c[i] : 0);
        advance(i, h[i] * keep(SQUASHED, i, tanh(shown)));
    }
}

// From the gradient of `normal * gain` to that of what was normalised. `out` may be `grad`.
template <typename T>
__device__ __noinline__ void normal_backward(int size, T* out, const T* grad, const T* normal, const T* gain, T scale) {
    T sum = 0, moment = 0;
    FOR_IN_BLOCK(i, size) sum += grad[i] * gain[i], moment += grad[i] * gain[i] * normal[i];
    sum = block_sum(sum) / size, moment = block_sum(moment) / size;
    FOR_IN_BLOCK(i, size) out[i] = (grad[i] * gain[i] - sum - normal[i] * moment) * scale;
}

// Leaves in `h_grad` what bypasses the recurrent product, and in `product_grad` (G) the gradient of that product.
// The latter may be this row of `state_grads`.
template <typename T>
__device__ void cell_backward(const Cell<T>& cell, const Backward<T>& arrays, Index row, T* h_grad, T* c_grad,
                              T* product_grad, bool leads) {
    const int H = cell.H, G = cell.G, joint = cell.kind == GRU ? 2 * H : G;
    const T* gate = &cell.gates(row, 0);
    const auto incoming = [&](Index i) { return h_grad[i] + (arrays.output_grad ? arrays.output_grad(row, i) : 0); };
    const auto put = [&](Index j, T input_term, T state_term) {
        product_grad[j] = state_term;
        if (leads) arrays.input_terms(row, j) = input_term, arrays.state_terms(row, j) = state_term;
    };

    if (cell.gain_c) {  // The gradient that reaches c through h waits in the place of the input gate's.
        FOR_IN_BLOCK(i, H) {
            const T squashed = cell.fields(SQUASHED, row, i);
            product_grad[i] = incoming(i) * gate[3 * H + i] * (1 - squashed * squashed);
            if (leads) arrays.shown_grads(row, i) = product_grad[i];
        }
        const T* normal = &cell.fields(NORMAL_C, row, 0);
        normal_backward<T>(H, product_grad, product_grad, normal, cell.gain_c, cell.scales(row, 4));
    }
    FOR_IN_BLOCK(i, H) {
        if (cell.kind == LSTM) {
            const T* peepholes = cell.peepholes;
            const T in = gate[i], forget = gate[H + i], candidate = gate[2 * H + i], out = gate[3 * H + i];
            const T before = cell.fields(MEMORY, row, i), squashed = cell.fields(SQUASHED, row, i), dh = incoming(i);
            const T d_out = dh * squashed * out * (1 - out);
            T dc = c_grad[i] + (cell.gain_c ? product_grad[i] : dh * out * (1 - squashed * squashed));
            if (peepholes) dc += d_out * peepholes[2 * H + i];
            const T d_in = dc * candidate * in * (1 - in), d_forget = dc * before * forget * (1 - forget);
            const T d_candidate = dc * in * (1 - candidate * candidate);
            c_grad[i] = dc * forget + (peepholes ? d_in * peepholes[i] + d_forget * peepholes[H + i] : 0);
            h_grad[i] = 0;
            put(i, d_in, d_in), put(H + i, d_forget, d_forget);
            put(2 * H + i, d_candidate, d_candidate), put(3 * H + i, d_out, d_out);
        } else if (cell.kind == GRU) {
            const T reset = gate[i], kept = gate[H + i], candidate = gate[2 * H + i];
            const T before = cell.fields(H_BEFORE, row, i), memory = cell.fields(MEMORY, row, i), dh = incoming(i);
            const T d_candidate = dh * (1 - kept) * (1 - candidate * candidate);
            const T d_reset = d_candidate * memory * reset * (1 - reset);
            const T d_kept = dh * (before - candidate) * kept * (1 - kept);
            h_grad[i] = dh * kept;
            put(i, d_reset, d_reset), put(H + i, d_kept, d_kept), put(2 * H + i, d_candidate, d_candidate * reset);
        } else {
            const T next = gate[i], dh = incoming(i);
            const T term = cell.kind == TANH ? dh * (1 - next * next) : next <= 0 ? 0 : dh;
            h_grad[i] = 0;
            put(i, term, term);
        }
    }

    if (!cell.gain_ih) return;
    __syncthreads();
    for (int part = 0, start = 0; start < G; part++, start += joint) {
        const int size = part ? H : joint;
        normal_backward<T>(size, product_grad + start, product_grad + start, &cell.normals(1, row, start),
                           cell.gain_hh + start, cell.scales(row, 2 * part + 1));
        if (!leads) continue;
        FOR_IN_BLOCK(i, size) arrays.state_grads(row, start + i) = product_grad[start + i];
        normal_backward<T>(size, &arrays.input_grads(row, start), &arrays.input_terms(row, start),
                           &cell.normals(0, row, start), cell.gain_ih + start, cell.scales(row, 2 * part));
    }
}
