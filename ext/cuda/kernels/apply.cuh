// The kernel for the including file's EACH_MAP. `function` is a position in that list, the same for every thread.

#define NAME_MAP(name, formula) map_##name,
enum { EACH_MAP(NAME_MAP) };

#define CHOOSE_MAP(name, formula) \
    case map_##name: return formula;

template <typename T>
__device__ T mapped(int function, T x, T y, T u, T v) {
    switch (function) { EACH_MAP(CHOOSE_MAP) }
    return not_a_number<T>();
}

// `out` may be `x`.
template <typename T>
__global__ void apply(int function, Index count, Flat<T> out, Flat<const T> x, Flat<const T> y, T u, T v) {
    FOR_EACH(i, count) out[i] = mapped(function, x[i], y[i], u, v);
}
