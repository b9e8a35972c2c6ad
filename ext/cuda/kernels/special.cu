// The rarer element-wise functions. They have a kernel of their own, since they need many more registers.
#include "common.cuh"

#define EACH_MAP EACH_SPECIAL_MAP EACH_LIBRARY_MAP
#define log_gamma(x) lgamma(double(x))
#define M_PI 3.14159265358979323846
#define M_2_SQRTPI 1.12837916709551257390
#define INFINITY infinity<double>()
#define NAN not_a_number<double>()
#define SPECIAL __device__ __noinline__
#define SPECIAL_TABLE __device__ const

// CUDA has functions of the same names, but these are the ones that the CPU uses.
namespace special {
#include "special_functions.h"

// Python's division: the remainder has the divisor's sign.
template <typename T>
__device__ T floored_remainder(T x, T y) {
    const T rest = fmod(x, y);
    return rest == 0 ? copysign(T(0), y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

template <typename T>
__device__ T floored_quotient(T x, T y) {
    if (y == 0) return x / y;
    const T rest = fmod(x, y), quotient = rint((x - rest) / y) - (rest != 0 && (rest < 0) != (y < 0));
    return quotient == 0 ? copysign(T(0), x / y) : quotient;
}

template <typename T>
__device__ T log_add_exp(T x, T y) {
    return x == y ? x + T(0.693147180559945309) : at_least(x, y) + log1p(exp(-fabs(x - y)));
}

template <typename real>
struct Formulas {
#include "mapped.cuh"
};
}

using special::Formulas;

#include "apply.cuh"
