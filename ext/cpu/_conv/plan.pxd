# ext/native/convolution.h documents every field.

cimport cython
cimport numpy as cnp
from numpy cimport ndarray

from pydl._core.cpu._runtime.native cimport Kernels, Task
from pydl._core.cpu._runtime.runtime cimport SpanTask


cdef extern from "convolution.h" nogil:
    enum: SPARE_ROWS

    ctypedef struct Axis:
        ptrdiff_t size, outputs, taps, stride, dilation, before, padded

    ctypedef struct Convolution:
        ptrdiff_t batch, groups, inputs, outputs, depth, pitch
        Axis y, x
        char* image
        char* weights
        char* features
        char* bias
        char* packed
        ptrdiff_t* offsets
        ptrdiff_t block, blocks, span, band, bands, examples, chunks, segments, run, listed
        bint is_staged

    ctypedef struct Padding:
        Axis y, x
        ptrdiff_t pitch
        char* source
        char* target

    ctypedef struct ConvolutionKernels:
        ptrdiff_t lanes, panel_columns, panel_depth
        SpanTask pad, channel_sums, unfold, fold
        Task pack_for_features, wide_features, pack_for_image, wide_image, wide_weights, sum_wide_weights
        Task narrow_features, narrow_image, narrow_weights
        void (*pack_narrow)(const Convolution*) noexcept nogil
        void (*sum_narrow_weights)(const Convolution*) noexcept nogil

    const ConvolutionKernels* convolution_kernels(const Kernels* shared)
    const ConvolutionKernels* paired_convolution_kernels()
    ptrdiff_t stage_size(const Convolution*)


@cython.final
cdef class Plan:
    cdef Convolution c
    cdef const ConvolutionKernels* kernels
    cdef SpanTask pad
    cdef bint is_paired
    cdef cnp.dtype dtype
    cdef list arrays  # Those that `c` points into.
    cdef ptrdiff_t itemsize, lanes, positions, unit_vectors, tasks
    cdef double cost

    cdef Plan paired(self)
    cdef char* keep(self, ndarray array) except? NULL
    cdef char* allocate(self, size) except NULL
    cdef int run(self, Task task, ptrdiff_t count, double cost, double elements, double table_rows) except -1
    cdef bint is_narrow(self) noexcept
    cdef int list_offsets(self, ptrdiff_t planes, Axis y, Axis x) except -1
    cdef char* padded(self, char* source, ptrdiff_t channels, Axis y, Axis x, bint across_planes) except NULL
    cdef ptrdiff_t cut_channels(self, ptrdiff_t channels, ptrdiff_t most) noexcept
    cdef bint has_few_windows(self) noexcept
    cdef ndarray windows(self)
    cdef int fold(self, ndarray shares) except -1
    cdef ptrdiff_t prepare_image(self, ptrdiff_t positions, bint across_planes) except -1
    cdef int wide_features(self) except -1
    cdef int wide_weights(self) except -1
    cdef bint suits_listing(self) noexcept
    cdef int wide_image(self) except -1
    cdef ptrdiff_t cut_bands(self, ptrdiff_t height, ptrdiff_t row_vectors, ptrdiff_t overlap) noexcept
    cdef ptrdiff_t narrow_size(self) noexcept
    cdef int narrow_windows(self, bint for_weights) except -1
    cdef int narrow_image(self) except -1
