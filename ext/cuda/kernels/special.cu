// The rarer element-wise functions. They have a kernel of their own, since they need many more registers.
#include "common.cuh"

#define EACH_MAP EACH_SPECIAL_MAP EACH_LIBRARY_MAP
#define log_gamma(x) lgamma(double(x))
#define M_PI 3.14159265358979323846
#define M_2_SQRTPI 1.12837916709551257390
#define INFINITY infinity<double>()
#define NAN not_a_number<double>()
#define SPECIAL __device__ __noinline__
#define GENERIC template <typename T> __device__
#define SPECIAL_TABLE __device__ const

// CUDA has functions of the same names, but these are the ones that the CPU uses.
namespace special {
#include "special_functions.h"

template <typename real>
struct Formulas {
#include "mapped.cuh"
};
}

using special::Formulas;

#include "apply.cuh"
