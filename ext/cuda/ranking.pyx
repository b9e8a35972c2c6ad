"""Putting the largest or smallest elements of each row in order."""
import cupy


def leading(rows, Py_ssize_t count, bint largest):
    """Whole rows are sorted, since CuPy's selection misplaces NaN."""
    if not largest:
        return cupy.argsort(rows, -1, kind="stable")[..., :count]
    return rows.shape[-1] - 1 - cupy.argsort(rows[..., ::-1], -1, kind="stable")[..., ::-1][..., :count]


def unique(array, axis):
    is_narrow = axis is not None and array.dtype.kind != "f"  # CuPy orders slices by subtracting.
    wide = array.astype("int64", copy=False) if is_narrow else array
    values, slots, counts = cupy.unique(wide, False, True, True, axis, equal_nan=False)
    return values.astype(array.dtype, copy=False), slots, counts
