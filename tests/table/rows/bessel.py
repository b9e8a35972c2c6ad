"""Bessel and Airy functions. Where SciPy has a second routine for one, that is its twin."""

import numpy as np
from scipy import special

from table import Row, Values

ANY, POSITIVE = Values("... n", -3, 3), Values("... n", 0.5, 4)
# fmt: off
TWINS = {
    "bessel_j0": (special.j0, ANY), "bessel_j1": (special.j1, ANY),
    "bessel_y0": (special.y0, POSITIVE), "bessel_y1": (special.y1, POSITIVE),
    "i0": (special.i0, ANY), "i1": (special.i1, ANY), "i0e": (special.i0e, ANY), "i1e": (special.i1e, ANY),
    "modified_bessel_k0": (special.k0, POSITIVE), "modified_bessel_k1": (special.k1, POSITIVE),
    "scaled_modified_bessel_k0": (special.k0e, POSITIVE), "scaled_modified_bessel_k1": (special.k1e, POSITIVE),
    "airy_ai": (lambda x: special.airy(x)[0], ANY), "airy_ai_prime": (lambda x: special.airy(x)[1], ANY),
    "airy_bi": (lambda x: special.airy(x)[2], ANY), "airy_bi_prime": (lambda x: special.airy(x)[3], ANY),
}
# At order 1/2, each is one of these times sqrt(2 / (pi x)).
HALF_ORDER = {
    "bessel_j": np.sin, "bessel_y": lambda x: -np.cos(x),
    "modified_bessel_i": np.sinh, "modified_bessel_k": lambda x: np.pi / 2 * np.exp(-x),
}
# fmt: on

ROWS = [
    *(
        # PyTorch has gradients only for those whose names start with "i".
        Row(name, lambda lib, x, name=name: getattr(lib.special, name)(x), twin, values, in_torch=name[0] == "i")
        for name, (twin, values) in TWINS.items()
    ),
    *(
        Row(
            name,
            lambda lib, x, name=name: getattr(lib.special, name)(0.5, x),
            lambda x, twin=twin: twin(x) * np.sqrt(2 / (np.pi * x)),
            POSITIVE,
            in_torch=False,
        )
        for name, twin in HALF_ORDER.items()
    ),
]
