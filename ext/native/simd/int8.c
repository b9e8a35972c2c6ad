/* The int8 kernels for processors without dot products of bytes. AVX-512 then uses those of AVX2. */
#include "../int8.h"

#if REAL_BITS == 32 && VECTOR_BYTES <= 32
#define HAS_DOT 0
#include "int8_tiles.h"

const Int8Kernels THIS_VARIANT(int8) = INT8_TABLE;
#endif
