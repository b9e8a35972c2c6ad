"""A softmax tree's arrays on the device, kept for as long as the tree lives."""
import weakref

import numpy

from pydl._core.cuda.memory import from_host
from pydl._core.topology import UNNAMED

cdef dict LAYOUTS = {}


class Layout:
    def __init__(self, tree):
        fan_outs, first_children = tree.fan_outs, tree.first_children
        self.parents, self.fan_outs, self.ids = from_host(tree.parents), from_host(fan_outs), from_host(tree.ids)
        self.first_rows = from_host(first_children - 1)  # Of a node's children, in the weights.
        self.leaf_rows, self.classes = from_host(tree.leaves - 1), from_host(tree.classes)
        named = numpy.flatnonzero(tree.ids != UNNAMED)
        named = named[numpy.argsort(tree.ids[named])]
        self.sorted_nodes, self.sorted_ids = from_host(named), from_host(tree.ids[named])
        columns = numpy.full(len(fan_outs), len(tree.leaves), numpy.int64)  # An inner node's is one past the last.
        columns[tree.leaves] = numpy.arange(len(tree.leaves))
        self.leaves, self.columns = from_host(tree.leaves), from_host(columns)

        inner = numpy.flatnonzero(fan_outs)
        self.inner, self.inner_end, self.root_fan_out = from_host(inner), int(inner[-1]) + 1, int(fan_outs[0])
        self.levels = []  # The part of `inner` at each depth.
        self.largest_sums = []  # For each depth below the root, the sums of its 0, 1, 2, ... largest fan-outs.
        widths, start, stop = numpy.zeros(len(fan_outs), numpy.int64), 0, 1
        for depth in range(tree.depth):
            level = slice(*numpy.searchsorted(inner, (start, stop)).tolist())
            nodes = inner[level]
            self.levels.append(level)
            if depth:
                widths[nodes] = widths[tree.parents[nodes]] + fan_outs[nodes]
                self.largest_sums.append(numpy.cumsum([0, *numpy.sort(fan_outs[nodes])[::-1]]))
            start, stop = stop, stop + fan_outs[nodes].sum()
        self.path_width = int(widths.max())  # The most logits that one target needs below the root.

    def row_capacity(self, paths):
        """The most rows that so many paths can touch."""
        return self.root_fan_out + sum([int(sums[min(paths, len(sums) - 1)]) for sums in self.largest_sums])


def layout_of(tree):
    key = id(tree.parents)
    if key not in LAYOUTS:
        LAYOUTS[key] = Layout(tree)
        weakref.finalize(tree.parents, LAYOUTS.pop, key, None)
    return LAYOUTS[key]
