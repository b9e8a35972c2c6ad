/* The special functions that NumPy lacks, on one double. */
#include <math.h>

#include "maps.h"

double lgamma_r(double x, int *sign); /* Plain lgamma writes to a global. Not every libc declares this by default. */
#define log_gamma(x) lgamma_r(x, &(int){0})

#define SPECIAL static
#define SPECIAL_TABLE static const
#include "special_functions.h"

#define VALUE(name, formula)                              \
    double special_##name(double a, double b, double c) { \
        MAP_OPERANDS(double);                             \
        return formula;                                   \
    }
EACH_SPECIAL_MAP
