// The kernel for the including file's Formulas. `function` is the same for every thread, and `out` may be an operand.
template <typename T>
__global__ void apply(int function, Index count, Flat<T> out, Flat<const T> a,
                      Flat<const T> b, Flat<const T> c, T u, T v) {
    FOR_EACH(i, count) out[i] = Formulas<T>::mapped(function, a[i], b ? b[i] : 0, c ? c[i] : 0, u, v);
}
