// The rarer element-wise functions. They have a kernel of their own, since they need many more registers.
#include "common.cuh"

#define M_PI 3.14159265358979323846
#define M_2_SQRTPI 1.12837916709551257390
#define INFINITY infinity<double>()
#define NAN not_a_number<double>()
#define SPECIAL __device__ __noinline__
#define SPECIAL_TABLE __device__ const

// CUDA has functions of the same names, but these are the ones that the CPU uses.
namespace special {
#include "special_functions.h"
}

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

#define EACH_MAP(DO) \
    DO(cbrt, cbrt(x)) \
    DO(ceil, ceil(x)) \
    DO(floor, floor(x)) \
    DO(trunc, trunc(x)) \
    DO(rint, rint(x)) \
    DO(exp2, exp2(x)) \
    DO(expm1, expm1(x)) \
    DO(log2, log2(x)) \
    DO(log10, log10(x)) \
    DO(sin, sin(x)) \
    DO(cos, cos(x)) \
    DO(tan, tan(x)) \
    DO(arcsin, asin(x)) \
    DO(arccos, acos(x)) \
    DO(arctan, atan(x)) \
    DO(sinh, sinh(x)) \
    DO(cosh, cosh(x)) \
    DO(arcsinh, asinh(x)) \
    DO(arccosh, acosh(x)) \
    DO(arctanh, atanh(x)) \
    DO(hypot, hypot(x, y)) \
    DO(arctan2, atan2(x, y)) \
    DO(logaddexp, log_add_exp(x, y)) \
    DO(fmod, fmod(x, y)) \
    DO(remainder, floored_remainder(x, y)) \
    DO(floor_divide, floored_quotient(x, y)) \
    DO(power, pow(double(x), double(y))) \
    DO(exp10, pow(10.0, double(x))) \
    DO(sinpi, special::sin_pi(x)) \
    DO(cospi, special::cos_pi(x)) \
    DO(sinc, special::sinc(x)) \
    DO(cosc, special::cosc(x)) \
    DO(cosc_grad, y * special::cosc_slope(x)) \
    DO(mod2pi, special::mod_2pi(x)) \
    DO(rem2pi, special::rem_2pi(x)) \
    DO(significand, special::significand_of(x)) \
    DO(erf, erf(x)) \
    DO(erfc, erfc(x)) \
    DO(erfcx, special::erfcx(x)) \
    DO(erfcx_grad, y * special::erfcx_slope(x)) \
    DO(erfi, special::erfi(x)) \
    DO(erfinv, special::erfinv(x)) \
    DO(erfcinv, special::erfcinv(x)) \
    DO(dawson, special::dawson(x)) \
    DO(dawson_grad, y * special::dawson_slope(x)) \
    DO(gamma, tgamma(double(x))) \
    DO(lgamma, lgamma(double(x))) \
    DO(digamma, special::digamma(x)) \
    DO(trigamma, special::polygamma(x, 1)) \
    DO(polygamma, special::polygamma(x, y)) \
    DO(invdigamma, special::invdigamma(x))

#include "apply.cuh"
