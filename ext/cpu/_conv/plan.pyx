"""Cutting one pass of a convolution into tasks, and laying out its memory, for each kind of kernel."""

cimport cython
cimport numpy as cnp
from libc.math cimport isfinite
from numpy cimport ndarray

from pydl._core.cpu._gemm.blocks cimport LINE_BYTES
from pydl._core.cpu._runtime.native cimport Task, read_real
from pydl._core.cpu._runtime.runtime cimport ceil_divide, even_part, kernels_for, run_spans
from pydl._core.cpu._runtime.workspace cimport run_with_workspace, tasks_for
from pydl._core.cpu.memory cimport contiguous, data, empty, indices, length, new_indices

from math import gcd

from pydl.errors import OutOfMemoryError

cnp.import_array()


cdef enum:
    TILE_ROWS = 24  # A multiple of every tile's height.
    SPAN = 192  # Output positions that share one reading of the weights.
    FEW_WINDOWS = 64
    SUMS_BYTES = 128 * 1024  # A wide task's sums stay in the second cache.
    STAGE_BYTES = 128 * 1024  # So does its stage. Rounding a band up to whole tiles may exceed either.
    WIDEST_BLOCK = 128
    # An image with no padding is staged only if it has more planes than the first TLB has pages, and is not cached.
    MANY_PLANES = 64
    LARGE_IMAGE_BYTES = 1 << 20
    SHORT_PLANE_BYTES = 256  # Shorter ones cost too much to copy again for each block of outputs.
    LANES_BYTES = 24 * 1024  # A narrow task's image stays in the first.
    MOST_LISTED_OUTPUTS = 128  # The tiles take so many in one sum, as a list does.
    SAMPLES = 256


cdef inline ptrdiff_t reach(Axis axis, ptrdiff_t outputs) noexcept:
    return (outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1


cdef Axis axis_of(ndarray image, ndarray weights, ndarray features, tuple geometry, int i) except *:
    cdef Axis axis = Axis(
        size=length(image, 2 + i), outputs=length(features, 2 + i), taps=length(weights, 2 + i),
        stride=geometry[0][i], dilation=geometry[2][i], before=geometry[1][i], padded=0,
    )
    # A step that is never taken may be of any size. Without it, every offset lies inside the padded image.
    axis.stride, axis.dilation = axis.stride if axis.outputs > 1 else 1, axis.dilation if axis.taps > 1 else 1
    axis.padded = max(reach(axis, axis.outputs), axis.before + axis.size)
    return axis


cdef inline Axis plain_axis(ptrdiff_t size) noexcept:
    return Axis(size=size, outputs=size, taps=1, stride=1, dilation=1, before=0, padded=size)


@cython.final
cdef class Plan:
    """One pass over three contiguous arrays that are not empty."""

    def __cinit__(self, ndarray image, ndarray weights, ndarray features, ndarray bias, tuple geometry):
        cdef Convolution* c = &self.c
        self.kernels, self.dtype, self.arrays = convolution_kernels(kernels_for(image)), image.dtype, []
        self.itemsize, self.lanes, self.pad = cnp.PyArray_ITEMSIZE(image), self.kernels.lanes, self.kernels.pad
        c.image, c.weights = self.keep(contiguous(image)), self.keep(contiguous(weights))
        c.features, c.bias = self.keep(contiguous(features)), NULL if bias is None else self.keep(contiguous(bias))
        c.y, c.x = axis_of(image, weights, features, geometry, 0), axis_of(image, weights, features, geometry, 1)
        c.batch, c.groups, c.inputs = length(image, 0), geometry[3], length(weights, 1)
        c.outputs, c.depth = length(weights, 0) // c.groups, c.inputs * c.y.taps * c.x.taps
        if <double>c.batch * c.groups * c.inputs * c.y.padded * c.x.padded > 2.0 ** 48:
            raise OutOfMemoryError(f"An image padded to {c.y.padded} by {c.x.padded} needs more than 2**50 bytes.")
        self.positions = c.batch * c.y.outputs * c.x.outputs
        self.unit_vectors = ceil_divide(c.batch * c.groups, self.lanes)
        self.cost = <double>cnp.PyArray_SIZE(features) * (1 + c.depth * self.itemsize / 64.0)
        self.tasks = tasks_for(self.cost)

    cdef Plan paired(self):
        """For a wide pass whose two operands hold pairs."""
        self.kernels, self.is_paired = paired_convolution_kernels(), True
        return self

    cdef char* keep(self, ndarray array) except? NULL:
        self.arrays.append(array)
        return data(array)

    cdef char* allocate(self, size) except NULL:
        """`size` elements, starting on a cache line."""
        cdef char* start = self.keep(empty((size + <int>LINE_BYTES,), self.dtype))
        return start + (LINE_BYTES - <size_t>start % LINE_BYTES)

    cdef int run(self, Task task, ptrdiff_t count, double cost, double elements, double table_rows) except -1:
        size = elements * self.itemsize + (table_rows + 2 * SPARE_ROWS) * sizeof(ptrdiff_t)
        return run_with_workspace(task, &self.c, count, cost, size)

    cdef bint is_narrow(self) noexcept:
        return 2 * self.c.outputs <= self.lanes and self.c.outputs <= self.c.batch * self.c.groups

    cdef int list_offsets(self, ptrdiff_t planes, Axis y, Axis x) except -1:
        cdef ndarray table = new_indices(planes * y.taps * x.taps + SPARE_ROWS)
        cdef ptrdiff_t plane, row, column, k = 0
        self.keep(table)
        self.c.offsets = <ptrdiff_t*>indices(table)
        for plane in range(planes):
            for row in range(y.taps):
                for column in range(x.taps):
                    self.c.offsets[k] = plane * self.c.pitch + row * y.dilation * x.padded + column * x.dilation
                    k += 1
        for row in range(SPARE_ROWS):
            self.c.offsets[k + row] = 0
        return 0

    cdef char* padded(self, char* source, ptrdiff_t channels, Axis y, Axis x, bint across_planes) except NULL:
        """`source` as the tiles read it, which sets `pitch` and `offsets`. `channels` are one group's."""
        cdef ptrdiff_t planes = self.c.batch * self.c.groups * channels, pitch = y.padded * x.padded
        cdef Padding padding
        padding.y, padding.x, padding.pitch, padding.source, padding.target = y, x, pitch, source, source
        # A sum that runs across such planes would crowd a few sets of the cache.
        if across_planes and channels > 8 and pitch * self.itemsize % 1024 == 0:
            padding.pitch += LINE_BYTES // self.itemsize
        if padding.pitch != y.size * x.size:
            padding.target = self.allocate(<object>planes * padding.pitch)
            run_spans(self.pad, &padding, planes, planes * (pitch / 2.0 + 20))
        self.c.pitch = padding.pitch
        self.list_offsets(channels, y, x)
        return padding.target

    cdef ptrdiff_t cut_channels(self, ptrdiff_t channels, ptrdiff_t most) noexcept:
        """Set blocks of whole vectors, and of whole panels if there are several. Returns all groups' count."""
        cdef ptrdiff_t panel = self.kernels.panel_columns
        most = max(most // panel * panel, panel)
        self.c.block = even_part(channels, most, self.lanes if channels <= most else panel)
        self.c.blocks = ceil_divide(channels, self.c.block)
        return self.c.groups * self.c.blocks

    cdef bint has_few_windows(self) noexcept:
        """So few that copying them costs less than packing the weights."""
        return self.c.groups == 1 and self.positions <= min(self.c.outputs // 4, <ptrdiff_t>FEW_WINDOWS)

    cdef ndarray windows(self):
        """(positions, depth)"""
        cdef Convolution* c = &self.c
        cdef ndarray windows = empty((self.positions, c.depth), self.dtype)
        c.image, c.packed = self.padded(c.image, c.inputs, c.y, c.x, False), data(windows)
        run_spans(self.kernels.unfold, c, self.positions, 1.5 * self.positions * c.depth)
        return windows

    cdef int fold(self, ndarray shares) except -1:
        """The image from `shares` (batch, depth, positions of one example)."""
        self.c.packed = data(shares)
        return run_spans(self.kernels.fold, &self.c, self.c.batch * self.c.inputs, cnp.PyArray_SIZE(shares))

    cdef ptrdiff_t prepare_image(self, ptrdiff_t positions, bint across_planes) except -1:
        """Pad the image, or have it staged for `positions` at a time. Returns how many inputs a band may have."""
        cdef Convolution* c = &self.c
        cdef ptrdiff_t line = LINE_BYTES // self.itemsize, plane = c.y.size * c.x.size
        cdef ptrdiff_t examples = min(ceil_divide(positions - 1, c.y.outputs * c.x.outputs) + 1, c.batch)
        cdef ptrdiff_t rows = min(ceil_divide(positions - 1, c.x.outputs) + 1, examples * c.y.outputs)
        rows = rows * c.y.stride + examples * max(reach(c.y, 1) - c.y.stride, 0)
        cdef ptrdiff_t pitch = (ceil_divide(rows * c.x.padded, line) | 1) * line
        cdef bint is_large = c.batch * c.groups * c.inputs * plane * self.itemsize > LARGE_IMAGE_BYTES
        cdef bint has_zeros = c.y.padded * c.x.padded > plane, is_needed = has_zeros and c.blocks == 1
        if plane * self.itemsize >= SHORT_PLANE_BYTES:
            is_needed = has_zeros or (is_large and c.inputs > MANY_PLANES)
        # Long rows, or taps far apart, would have each task copy much that it never reads.
        cdef double affordable = positions * max(3.0 * c.y.stride * c.x.stride, c.y.taps * c.x.taps * c.block / 32.0)
        c.is_staged = is_needed and pitch <= affordable and 4 * pitch * self.itemsize <= STAGE_BYTES
        if not c.is_staged:
            c.image = self.padded(c.image, c.inputs, c.y, c.x, across_planes)
            return c.inputs
        c.pitch = pitch
        self.list_offsets(c.inputs, c.y, c.x)
        return STAGE_BYTES // (pitch * self.itemsize)

    cdef int wide_features(self) except -1:
        cdef Convolution* c = &self.c
        # Each block of outputs reads the image again. Unless windows overlap, shorter spans cost less than that.
        cdef ptrdiff_t span = SPAN if c.y.stride * c.x.stride < c.y.taps * c.x.taps else SPAN // 2
        cdef ptrdiff_t parts = ceil_divide(self.tasks, c.groups * ceil_divide(self.positions, span))
        cdef ptrdiff_t blocks = self.cut_channels(c.outputs, min(WIDEST_BLOCK, ceil_divide(c.outputs, parts)))
        c.span = even_part(self.positions, min(SPAN, ceil_divide(self.positions * blocks, self.tasks)), TILE_ROWS)
        c.chunks = ceil_divide(self.positions, c.span)
        cdef ptrdiff_t most = self.prepare_image(min(c.span, self.positions), True)
        c.band = even_part(c.inputs, min(most, self.kernels.panel_depth // (c.y.taps * c.x.taps)), 1)
        c.packed = self.allocate(blocks * c.block * c.depth)
        self.run(self.kernels.pack_for_features, blocks, blocks * c.block * c.depth, 0, 0)
        elements = (c.span + 2) * (c.block + self.lanes) + stage_size(c)
        return self.run(self.kernels.wide_features, blocks * c.chunks, self.cost, elements, 2 * c.span)

    cdef int wide_weights(self) except -1:
        cdef Convolution* c = &self.c
        cdef ptrdiff_t depth = self.kernels.panel_depth, taps = c.y.taps * c.x.taps
        cdef ptrdiff_t parts = ceil_divide(self.tasks, c.groups * ceil_divide(self.positions, depth))
        cdef ptrdiff_t blocks = self.cut_channels(c.outputs, min(WIDEST_BLOCK, c.outputs // parts + self.lanes * 4))
        cdef ptrdiff_t most = self.prepare_image(min(depth, self.positions), False)
        most = min(most, SUMS_BYTES // (taps * c.block * self.itemsize))
        c.band = min(c.inputs, even_part(c.inputs, most, TILE_ROWS // gcd(TILE_ROWS, taps)))
        c.bands = ceil_divide(c.inputs, c.band)
        # The second bound keeps each running sum short, and so accurate.
        most = min(ceil_divide(self.positions * blocks * c.bands, self.tasks), 1024 * depth)
        c.span = even_part(self.positions, most, 64)
        c.chunks = ceil_divide(self.positions, c.span)
        c.packed = self.allocate(blocks * c.chunks * (c.depth + 1) * c.block)
        elements, table_rows = 4 * self.lanes * depth + stage_size(c), depth + 2 * c.band * taps
        self.run(self.kernels.wide_weights, blocks * c.chunks * c.bands, self.cost, elements, table_rows)
        c.band = even_part(c.depth, 128, 8)
        c.bands = ceil_divide(c.depth, c.band)
        return self.run(self.kernels.sum_wide_weights, blocks * c.bands, blocks * c.chunks * c.depth * c.block, 0, 0)

    cdef bint suits_listing(self) noexcept:
        """Whether the features are mostly zeros, to judge by a sample, and the image pass may leave those out."""
        cdef Convolution* c = &self.c
        cdef ptrdiff_t i, zeros = 0, size = self.positions * c.groups * c.outputs
        # Listing a feature must cost little beside its products, and few rows may be listed by two bands.
        if c.run * c.block < 4 * self.lanes or c.y.taps * c.x.taps * c.block < 12 * self.lanes:
            return False
        if c.outputs > MOST_LISTED_OUTPUTS or (c.bands > 1 and c.band < reach(c.y, 1)):
            return False
        kernels = kernels_for(self.arrays[0])
        for i in range(SAMPLES):
            zeros += read_real(kernels, c.features, i * 2654435761LL % size) == 0
        # Zero times an infinite weight is NaN.
        return 10 * zeros >= 7 * SAMPLES and isfinite(kernels.sum(c.groups * c.outputs * c.depth, c.weights))

    cdef int wide_image(self) except -1:
        cdef Convolution* c = &self.c
        cdef ptrdiff_t parts = ceil_divide(self.tasks, c.groups * ceil_divide(self.positions, SPAN))
        cdef ptrdiff_t blocks = self.cut_channels(c.inputs, min(64, ceil_divide(c.inputs, parts)))
        c.block = min(c.block, c.inputs)
        cdef ptrdiff_t rows = min(
            SUMS_BYTES // (c.x.padded * c.block * self.itemsize), ceil_divide(c.batch * c.y.size * blocks, self.tasks),
            ceil_divide(2 * SPAN * c.y.stride, c.x.outputs),
        )
        c.band, c.examples = even_part(c.y.size, rows, 1), even_part(c.batch, rows // c.y.size, 1)
        c.bands, c.chunks = ceil_divide(c.y.size, c.band), ceil_divide(c.batch, c.examples)
        cdef ptrdiff_t taps = c.y.taps * c.x.taps, columns = ceil_divide(c.run * c.block, self.lanes) * self.lanes
        c.segments = taps // c.run
        if not self.is_paired and self.suits_listing():
            c.listed = c.examples * min((c.band + reach(c.y, 1)) // c.y.stride + 1, c.y.outputs) * c.x.outputs
        c.features = self.padded(c.features, c.outputs, plain_axis(c.y.outputs), plain_axis(c.x.outputs), True)
        cdef ptrdiff_t size = blocks * c.segments * columns * c.outputs
        c.packed = self.allocate(size)
        self.run(self.kernels.pack_for_image, blocks, 2 * size, taps * c.block + self.lanes, 0)
        rows = c.examples * c.band
        sums = <double>rows * c.x.padded * c.block + columns + 2 * self.lanes
        elements, table_rows = sums + 2.0 * c.listed * c.outputs, 2 * rows * c.x.outputs + c.listed + 1
        return self.run(self.kernels.wide_image, blocks * c.chunks * c.bands, self.cost, elements, table_rows)

    cdef ptrdiff_t cut_bands(self, ptrdiff_t height, ptrdiff_t row_vectors, ptrdiff_t overlap) noexcept:
        """Set the narrow kernels' bands, tall beside the `overlap` rows that two of them read. Returns the tasks."""
        cdef ptrdiff_t rows = max(LANES_BYTES // (row_vectors * self.lanes * self.itemsize), 4 * overlap)
        self.c.band = even_part(height, min(rows, ceil_divide(height * self.unit_vectors, self.tasks)), 1)
        self.c.bands = ceil_divide(height, self.c.band)
        return self.unit_vectors * self.c.bands

    cdef ptrdiff_t narrow_size(self) noexcept:
        return self.c.outputs * self.c.depth * (self.c.groups + self.lanes)

    cdef int narrow_windows(self, bint for_weights) except -1:
        cdef Convolution* c = &self.c
        cdef ptrdiff_t overlap = (reach(c.y, 1) - 1) // c.y.stride
        cdef ptrdiff_t count = self.cut_bands(c.y.outputs, c.inputs * c.y.stride * c.x.padded, overlap)
        cdef ptrdiff_t positions = c.band * c.x.outputs
        c.pitch = (reach(c.y, c.band) * c.x.padded) | 1
        self.list_offsets(c.inputs, c.y, c.x)
        elements = (<double>c.inputs * c.pitch + positions + c.depth + SPARE_ROWS) * self.lanes
        if not for_weights:
            c.packed = self.allocate(self.narrow_size())
            self.kernels.pack_narrow(c)
            return self.run(self.kernels.narrow_features, count, self.cost, elements, positions)
        c.span = even_part(count, min(ceil_divide(count, self.tasks), 1024), 1)
        c.chunks = ceil_divide(count, c.span)
        c.packed = self.allocate(c.chunks * self.narrow_size())
        self.run(self.kernels.narrow_weights, c.chunks, self.cost, elements, positions)
        self.kernels.sum_narrow_weights(c)
        return 0

    cdef int narrow_image(self) except -1:
        cdef Convolution* c = &self.c
        cdef ptrdiff_t count = self.cut_bands(c.y.size, 2 * c.x.padded, reach(c.y, 1) - 1)
        c.pitch = min((c.band + reach(c.y, 1)) // c.y.stride + 1, c.y.outputs) * c.x.outputs
        c.packed = self.allocate(self.narrow_size())
        self.kernels.pack_narrow(c)
        elements = (<double>c.outputs * c.pitch + <double>c.band * c.x.padded) * self.lanes
        return self.run(self.kernels.narrow_image, count, self.cost, elements, 0)
