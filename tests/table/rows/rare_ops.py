"""The rarer functions of tensors: comparisons, shapes, products, statistics and scatters."""

import functools
import itertools

import numpy as np
import scipy.special

from table import Ids, Mask, Row, Values

POSITIVE = Values("... n", 0.5, 3)
IDENTITIES = {
    "sum": (np.add, 0),
    "mean": (np.add, 0),
    "prod": (np.multiply, 1),
    "amax": (np.maximum, -np.inf),
    "amin": (np.minimum, np.inf),
}


def named(name, twin, *inputs, args=(), **options):
    """`twin` takes the same arguments, and is by default NumPy's function of that name."""
    twin = twin or getattr(np, name)
    return Row(name, lambda lib, *xs: getattr(lib, name)(*xs, *args), lambda *xs: twin(*xs, *args), *inputs, **options)


def with_gaps(lib, x, value=np.nan):
    """`value` in the place of what is above 1, but never at the start of a row."""
    if lib is np:
        return np.where((x > 1) & (np.arange(x.shape[-1]) > 0), value, x)
    return x.masked_fill((x > 1) & (lib.arange(x.size(-1), device=x.device) > 0), value)


def running(ufunc, x):
    values = ufunc.accumulate(x, -1)
    return values, np.maximum.accumulate(np.where(x == values, np.arange(x.shape[-1]), 0), -1)


def areas(y, x):
    return (y[..., 1:] + y[..., :-1]) / 2 * np.diff(x)


def runs(ids):
    values, counts = np.array([(value, len(list(run))) for value, run in itertools.groupby(ids)]).T
    return values, np.arange(len(values)).repeat(counts), counts


def lower_median(x):
    middle = (np.isfinite(x).sum(-1, keepdims=True) - 1) // 2
    positions = np.take_along_axis(x.argsort(-1), middle, -1)
    return np.take_along_axis(x, positions, -1)[..., 0], positions[..., 0]


def scatter_reduced(x, index, src, reduce, include_self):
    (ufunc, identity), places = IDENTITIES[reduce], (index, np.arange(x.shape[1]))
    counts = np.zeros(x.shape)
    np.add.at(counts, places, 1)
    is_kept = (counts == 0) | include_self
    result = np.where(is_kept, x, identity)
    ufunc.at(result, places, src)
    return result / (counts + is_kept) if reduce == "mean" else result


def replaced(x, where, part):
    result = x.copy()
    result[where] = part
    return result


def resized(lib, x):
    return x.detach().clone().resize_(2, x.size(0)), x.detach().clone().resize_as_(x.new_zeros(x.size(1), x.size(0)))


def with_out(lib, a, b):
    out, pair = a.new_zeros(0), (a.new_zeros(0), a.new_zeros(0).long())
    lib.add(a.detach(), b.detach(), out=out)
    lib.max(a.detach(), 0, out=pair)
    return out, *pair


def rows_sent(lib, x, ids, src):
    return x.scatter_add(0, ids[:, None].expand(src.shape), src), x.index_add(0, ids, src)


ROWS = [
    *(named(name, None, "... n") for name in ("signbit", "isreal", "positive", "deg2rad", "rad2deg")),
    *(named(name, None, "* n", "* n") for name in ("copysign", "logaddexp2")),
    *(named(name, None, Ids("n", "40", -40), Ids("n", "40", -40)) for name in ("gcd", "lcm")),
    Row(
        "isposinf and isneginf",
        lambda lib, x: [
            test(sign * with_gaps(lib, x, np.inf)) for test in (lib.isposinf, lib.isneginf) for sign in (1, -1)
        ],
        None,
        "... n",
    ),
    Row(
        "fmax and fmin",
        lambda lib, a, b: (lib.fmax(with_gaps(lib, a), b), lib.fmin(b, with_gaps(lib, a))),
        None,
        "n k",
        "k",
    ),
    Row(
        "heaviside",
        lambda lib, ids: lib.heaviside(ids, ids + 5),
        lambda ids: np.where(ids == 0, 5, ids > 0),
        Ids("... n", "2", -1),
    ),
    Row("float_power", lambda lib, a, b: lib.float_power(a, b).to(a.dtype), np.power, POSITIVE, "n"),
    Row("rsub", lambda lib, a, b: lib.rsub(a, b, alpha=2), lambda a, b: b - 2 * a, "* n", "* n"),
    named("mvlgamma", scipy.special.multigammaln, Values("... n", 1.5, 4), args=[3]),
    Row("entr", lambda lib, x: lib.special.entr(x), scipy.special.entr, POSITIVE),
    Row("xlog1py", lambda lib, a, b: lib.special.xlog1py(a, b), scipy.special.xlog1py, "n", POSITIVE),
    # Shapes.
    *(named(f"atleast_{ndim}d", None, "", "n", "n k") for ndim in (1, 2, 3)),
    *(named(name, None, "2*n 2*k 4", args=[2]) for name in ("vsplit", "hsplit", "dsplit")),
    *(named(name, None, "n k ...") for name in ("flipud", "fliplr")),
    Row("rot90", lambda lib, x: [lib.rot90(x, turns, (2, 0)) for turns in range(-1, 3)], None, "n k 2"),
    named("diagflat", None, "n 2", args=[-1]),
    Row(
        "dstack and column_stack",
        lambda lib, a, v: (lib.dstack([a, 2 * a]), lib.column_stack([a, v])),
        None,
        "n k",
        "n",
    ),
    named(
        "block_diag", lambda a, v: np.block([[a, np.zeros((len(a), len(v)))], [np.zeros(a.shape[1]), v]]), "n k", "m"
    ),
    named("cartesian_prod", lambda *vectors: np.array(list(itertools.product(*vectors))), "n", "k"),
    named("split_with_sizes", lambda x, _: (x[:1], x[1:]), "3 n", args=[[1, 2]]),
    named("narrow_copy", lambda x, *_: x[:, 1:3], "n k+2", args=[1, 1, 2]),
    Row("sum_to_size", lambda lib, x: x.sum_to_size(1, x.size(2)), lambda x: x.sum((0, 1))[None], "2 n k"),
    Row(
        "tril_indices and triu_indices",
        lambda lib, x: (lib.tril_indices(3, 4, -1, device=x.device), lib.triu_indices(3, 4, device=x.device)),
        lambda x: (np.array(np.tril_indices(3, -1, 4)), np.array(np.triu_indices(3, 0, 4))),
        "n",
    ),
    Row("resize_", resized, lambda x: (np.resize(x, (2, len(x))), x.reshape(-1, len(x))), "n k+1", detached=2),
    Row("out", with_out, lambda a, b: (a + b, a.max(0), a.argmax(0)), "n k", "k", detached=3),
    Row("memory_format", lambda lib, x: x.contiguous(memory_format=lib.channels_last), lambda x: x, "2 n k m"),
    Row(
        "where with a uint8 mask",
        lambda lib, x, mask: lib.where(mask.byte(), x, 0),
        lambda x, mask: x * mask,
        "n",
        Mask("n"),
        in_torch=False,
    ),
    # Products.
    named("addmv", lambda x, a, v: x + a @ v, "n", "n k", "k"),
    named("addr", lambda x, u, v: x + np.outer(u, v), "k", "n", "k"),
    named("addbmm", lambda x, a, b: x + (a @ b).sum(0), "m", "2 n k", "2 k m"),
    named("vdot", None, "k", "k"),
    named("inner", None, "n k", "2 m k"),
    named("kron", None, "n k", "2 m 2"),
    Row(
        "cross",
        lambda lib, a, b: (lib.cross(a, b, -1), lib.linalg.cross(a, b)),
        lambda a, b: [np.cross(a, b)] * 2,
        "n 3",
        "1 3",
    ),
    Row("vecdot", lambda lib, a, b: lib.linalg.vecdot(a, b), lambda a, b: (a * b).sum(-1), "* k", "* k"),
    Row("multi_dot", lambda lib, *chain: lib.linalg.multi_dot(chain), None, "n", "n k", "k m", "m 2"),
    # Statistics.
    Row(
        "nansum and nanmean",
        lambda lib, x: (lib.nansum(with_gaps(lib, x)), lib.nanmean(with_gaps(lib, x), -1)),
        None,
        "... n",
    ),
    Row(
        "nanmedian",
        lambda lib, x: lib.nanmedian(with_gaps(lib, x), -1),
        lambda x: lower_median(with_gaps(np, x)),
        "... n",
    ),
    *(
        Row(
            f"quantile, {method}",
            lambda lib, x, method=method: lib.quantile(x, x.new_tensor([0, 0.375, 1]), 0, interpolation=method),
            functools.partial(np.quantile, q=[0, 0.375, 1], axis=0, method=method),
            "n k",
        )
        for method in ("linear", "lower", "higher", "midpoint", "nearest")
    ),
    Row("nanquantile", lambda lib, x: lib.nanquantile(with_gaps(lib, x), 0.25, -1), None, "... n"),
    named("cummax", lambda x, _: running(np.maximum, x), "... n", args=[-1]),
    named("cummin", lambda x, _: running(np.minimum, x), "... n", args=[-1]),
    named("logcumsumexp", np.logaddexp.accumulate, "n k", args=[0]),
    named("trapezoid", lambda y, x: areas(y, x).sum(-1), "... n+1", "n+1"),
    named("cumulative_trapezoid", lambda y, x: areas(y, x).cumsum(-1), "... n+1", "n+1"),
    Row("aminmax", lambda lib, x: lib.aminmax(x, dim=0), lambda x: (x.min(0), x.max(0)), "n k"),
    named("msort", lambda x: np.sort(x, 0), "n k"),
    named("argwhere", None, Mask("n k")),
    Row(
        "mode", lambda lib, ids: lib.mode(ids).values, lambda ids: np.eye(3)[ids].sum(-2).argmax(-1), Ids("... n", "3")
    ),
    named("unique_consecutive", lambda ids, *_: runs(ids), Ids("n+4", "2"), args=[True, True]),
    Row(
        "histc",
        lambda lib, x: lib.histc(x.detach(), 4, -1, 1),
        lambda x: np.histogram(x, 4, (-1, 1))[0].astype(float),
        "n k",
        detached=1,
    ),
    Row(
        "cov and corrcoef",
        lambda lib, x, counts, shares: (lib.cov(x, fweights=counts, aweights=shares), lib.corrcoef(x)),
        None,
        "n+1 k+4",
        Ids("k+4", "4", 1),
        Values("k+4", 0.5, 2),
    ),
    named(
        "renorm",
        lambda x, *_: x * np.minimum(1, 2 / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-7)),
        "n k+1",
        args=[2, 0, 2],
    ),
    # Scatters.
    *(
        Row(
            f"scatter_reduce, {reduce}",
            lambda lib, x, index, src, reduce=reduce: (
                lib.scatter_reduce(x, 0, index, src, reduce),
                x.clone().scatter_reduce_(0, index, src, reduce, include_self=False),
            ),
            lambda *arrays, reduce=reduce: [scatter_reduced(*arrays, reduce, each) for each in (True, False)],
            "n k",
            Ids("m k", "n"),
            "m k",
        )
        for reduce in IDENTITIES
    ),
    Row(
        "index_reduce",
        lambda lib, x, ids, src: (
            lib.index_reduce(x, 0, ids, src, "amax"),
            x.clone().index_reduce_(0, ids, src, "mean"),
        ),
        lambda x, ids, src: [scatter_reduced(x, ids[:, None], src, reduce, True) for reduce in ("amax", "mean")],
        "n k",
        Ids("m", "n"),
        "m k",
    ),
    Row(
        "whole rows, added",
        rows_sent,
        lambda x, ids, src: [scatter_reduced(x, ids[:, None], src, "sum", True)] * 2,
        "n k",
        Ids("m", "n"),
        "m k",
    ),
    Row(
        "scatter_reduce of integers",
        lambda lib, x, index, src: [
            lib.scatter_reduce(x, 0, index, src, reduce) for reduce in ("amax", "amin", "prod")
        ],
        lambda *arrays: [scatter_reduced(*arrays, reduce, True).astype("int64") for reduce in ("amax", "amin", "prod")],
        Ids("n k", "3", -2),
        Ids("m k", "n"),
        Ids("m k", "3", -2),
    ),
    named("select_scatter", lambda x, part, *_: replaced(x, (..., -1), part), "n k", "n", args=[1, -1]),
    named("slice_scatter", lambda x, part, *_: replaced(x, slice(1, 4, 2), part), "4 k", "2 k", args=[0, 1, 4, 2]),
    named("diagonal_scatter", lambda x, part: replaced(x, np.diag_indices(len(x)), part), "n n+1", "n"),
]
