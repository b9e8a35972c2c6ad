/* The special and library maps of maps.h, on one double. */
#include <math.h>

#include "maps.h"

double lgamma_r(double x, int *sign); /* Plain lgamma writes to a global. Not every libc declares this by default. */
#define log_gamma(x) lgamma_r(x, &(int){0})

typedef double T;
#define GENERIC static
#define SPECIAL static
#define SPECIAL_TABLE static const
#include "special_functions.h"

#define VALUE(name, formula)                                        \
    double special_##name(double a, double b, double c, double u) { \
        MAP_OPERANDS(double);                                       \
        (void)u;                                                    \
        return formula;                                             \
    }
EACH_SPECIAL_MAP
EACH_LIBRARY_MAP
