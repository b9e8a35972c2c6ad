# cython: boundscheck=False, wraparound=False
"""From a classifier's ranked labels to what its user gets. With one text, NumPy would take longer than the search."""
from pydl.errors import ArgumentError

cimport numpy as cnp
from libc.math cimport exp
from libc.stdint cimport int32_t

cnp.import_array()


cdef cnp.ndarray table_of(values, int dtype):
    return cnp.PyArray_FROMANY(values, dtype, 2, 2, cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_FORCECAST)


def calibrated(logits, bint is_exclusive, double slope, double rival, double shift):
    """sigmoid(slope z + rival z[0] + shift) for each row z of `logits`, or softmax(slope z) if `is_exclusive`."""
    cdef cnp.ndarray table = table_of(logits, cnp.NPY_FLOAT64)
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(2, cnp.PyArray_DIMS(table), cnp.NPY_FLOAT64, 0)
    cdef const double* z = <double*>cnp.PyArray_DATA(table)
    cdef double* chances = <double*>cnp.PyArray_DATA(result)
    cdef Py_ssize_t i, _row, width = cnp.PyArray_DIM(table, 1)
    cdef double total
    for _row in range(cnp.PyArray_DIM(table, 0)):
        if is_exclusive:
            total = 0
            for i in range(width):
                chances[i] = exp(slope * (z[i] - z[0]))
                total += chances[i]
            for i in range(width):
                chances[i] /= total
        else:
            for i in range(width):
                chances[i] = 1 / (1 + exp(min(-(slope * z[i] + rival * z[0] + shift), 700)))
        z, chances = z + width, chances + width
    return result


def named(list names not None, ids, chances, Py_ssize_t k, double least):
    """For each row, (name, chance) of those among its first `k` ids whose chances are not below `least`."""
    cdef cnp.ndarray id_table = table_of(ids, cnp.NPY_INT32), chance_table = table_of(chances, cnp.NPY_FLOAT64)
    if not cnp.PyArray_SAMESHAPE(id_table, chance_table):
        raise ArgumentError("predict: each label needs a probability.")
    cdef const int32_t* labels = <int32_t*>cnp.PyArray_DATA(id_table)
    cdef const double* values = <double*>cnp.PyArray_DATA(chance_table)
    cdef Py_ssize_t row, i, width = cnp.PyArray_DIM(id_table, 1)
    cdef list answer, answers = []
    for row in range(cnp.PyArray_DIM(id_table, 0)):
        answer = []
        for i in range(row * width, row * width + min(k, width)):
            if not 0 <= labels[i] < len(names):
                raise ArgumentError(f"predict: the label {labels[i]} has no name.")
            if not values[i] < least:
                answer.append((names[labels[i]], values[i]))
        answers.append(answer)
    return answers
