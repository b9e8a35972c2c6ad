// The members of `Formulas<real>` that give the including file's EACH_MAP. `function` is a position in that list.
#include "maps.h"

#define VALUE(name, formula) map_##name,
enum { EACH_MAP };
#undef VALUE

#define VALUE(name, formula) \
    case map_##name: return formula;

static __device__ real mapped(int function, real a, real b, real c, real u, real v) {
    MAP_OPERANDS(real);
    switch (function) { EACH_MAP }
    return not_a_number<real>();
}
