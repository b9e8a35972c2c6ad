/* The int8 kernels for AVX-512 VNNI, AVX-VNNI and NEON's dot products. */
#include "../int8.h"

#if REAL_BITS == 32 && (EMULATES_DOT || __aarch64__ || VECTOR_BYTES == 64 || (VECTOR_BYTES == 32 && BUILDS_AVX_VNNI))
#define HAS_DOT 1
#include "int8_tiles.h"

const Int8Kernels THIS_VARIANT(int8_dot) = INT8_TABLE;
#endif
