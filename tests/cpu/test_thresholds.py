"""Every style of kernel agrees with `numpy` at the two sizes on either side of every threshold.

For each computation, a seeded search grows one axis at a time, in random layouts, dtypes and thread
counts, and keeps the neighbouring sizes between which a threshold first flips for a kind of kernel.

`python -m tests.cpu.test_thresholds [NAME...]` searches more, and for other processors too.
"""

import functools
import itertools
import math
import random
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import opgraph as og
from opgraph import l0
from opgraph.backends import cpu
from opgraph.backends.cpu.codegen.frame import Style
from opgraph.backends.cpu.native.llvm import processor
from opgraph.backends.cpu.planning import order, tiling
from opgraph.ir.graph import Write
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import positions, reduce
from opgraph.l0.helpers.sliding import Sliding
from tests.arrays import assert_close, assert_same_bits
from tests.cpu.graphs import graph_of, run
from tests.cpu.mid_sized import other_processors
from tests.cpu.thresholds import KIND, THRESHOLDS, crossings, watching
from tests.poison import poison_memory

SIZES = (1, 2, 3, 5, 8, 17, 40, 67, 130, 300, 1100, 4099)
THREADS = (1, 2, 3, 8)
# How many axes to grow, up to so many bytes. Small tensors come first, as they are cheap to check.
SEARCHES = ((40, 2**18), (30, 2**21), (20, tiling._NEAR_CACHE))
# Beyond that a case is dear, so only the thresholds of the caches are worth one.
FAR_SEARCH = (8, tiling._FAR_CACHE + 2**20)
FLOATS = ("float32", "float32", "float64")
NUMBERS = (*FLOATS, "int8", "int16", "int32")

# Each makes an array of a shape from `empty`.
LAYOUTS = {
    "dense": lambda empty, shape: empty(shape),
    "transposed": lambda empty, shape: empty(shape[::-1]).T,
    "first axis last": lambda empty, shape: np.moveaxis(empty((*shape[1:], shape[0])), -1, 0),
    "sliced": lambda empty, shape: empty((*shape[:-1], shape[-1] + 3))[..., 1:-2],
    "stepped": lambda empty, shape: empty((*shape[:-1], shape[-1], 2))[..., 1],
    "reversed": lambda empty, shape: np.flip(empty(shape)),
    "one row": lambda empty, shape: np.broadcast_to(empty(shape[1:]), shape),
    "one column": lambda empty, shape: np.broadcast_to(empty((*shape[:-1], 1)), shape),
}
WRITEABLE_LAYOUTS = [name for name in LAYOUTS if not name.startswith("one ")]


class Computation(NamedTuple):
    function: Callable
    shapes: tuple  # of its inputs, with a letter for each named size
    dtypes: tuple = NUMBERS
    exact: bool = True  # on small whole numbers, in any order of summation


def total(x, *axes):
    return reduce(x, "sum", axes)


def like_softmax(x, *axes):
    """Three passes, two of which share a costly term."""
    costly = (x - reduce(x, "max", axes)) / 2 / 4 + 1
    return costly + total(costly, *axes)


def scan(x, axis):
    return l0.Scan(x, combine="sum", axes=(axis,))


def quotients_below_the_largest(x):
    costly = l0.IntDiv(x, 2)
    return costly - reduce(costly, "max", (1,))


def flat(x):
    return l0.Reshape(x, shape=(x.spec.size,))


def some_from_the_other_end(x):
    places = positions(x, 1)
    return l0.Take(x, l0.SelectV2(x > 0, places, views.flip(places, 1)), axis=1)


def correlation(x, filters):
    """Each of 3 taps has the same weights."""
    taps = views.broadcast_to(views.unsqueeze(filters, [2]), (*filters.shape, 3))
    windows = Sliding((3,), (1,), ((1, 1),), (1,)).windows(x, 0)
    return l0.Contract(taps, windows, depth=2, columns=1)


def depthwise(x, weight):
    """Then 3 filters mix the channels, whose order in memory the first step chose."""
    geometry = {"strides": (1, 1), "dilations": (1, 1), "dtype": x.dtype}
    taps = views.broadcast_to(views.unsqueeze(weight, [1, 2, 3]), (*weight.shape, 1, 3, 3))
    x = l0.Conv(x, taps, pads=((1, 1), (1, 1)), groups=x.shape[1], **geometry)
    mixing = views.broadcast_to(views.unsqueeze(weight, [0, 2, 3]), (3, *weight.shape, 1, 1))
    return l0.Conv(x, mixing, pads=((0, 0), (0, 0)), groups=1, **geometry)


def attention(x, y):
    """Three query heads for one key head, with keys hidden at random."""
    query, value = views.unsqueeze(x, [0]), views.unsqueeze(y, [0, 1])
    key = views.permute(value, (0, 1, 3, 2))
    hidden = views.narrow(key, 2, 0, 1) < views.narrow(query, 3, 0, 1)
    return l0.Attention(query, key, value, hidden, scale=0.01, drops=False) / 8 + 9


def twice_as_deep(x, y):
    """An even depth at any size."""
    return l0.MatMul(l0.Concat(x, x, axis=1).to("float32"), l0.Concat(y, y, axis=0).to("float32"))


def add_product(x, y, z):
    return Write(z, z + l0.MatMul(x, y))


def convolution(x, weight):
    taps = views.broadcast_to(views.unsqueeze(weight, [2, 3]), (*weight.shape, 3, 3))
    geometry = {"strides": (1, 1), "pads": ((1, 1), (1, 1)), "dilations": (1, 1)}
    return l0.Conv(x, taps, **geometry, groups=1, dtype=x.dtype)


def halved(x):
    """A long body with exact values."""
    for _ in range(15):
        x = x / 2
    return x


def heavy(x):
    return [l0.Erf(x) + l0.Exp(x), l0.Sin(x) * l0.Tanh(x)]


COMPUTATIONS = {
    "pointwise": Computation(lambda x, y: x - y, ("AB", "AB"), (*NUMBERS, "complex128")),
    "many axes": Computation(lambda x, y: x - y, ("ABCD", "A1C1")),
    "a repeated row": Computation(lambda x, row: x * row, ("AB", "B")),
    "in place": Computation(lambda x, y: Write(x, x + y), ("AB", "AB")),
    "heavy": Computation(heavy, ("AB",), ("float32",), exact=False),
    "divisions": Computation(lambda x: x / 2 / 2 / 2 / 2 / 2 / 2 / 2 / 2 / 2, ("AB",), FLOATS),
    "row sums": Computation(lambda x: total(x, 1), ("AB",)),
    "column sums": Computation(lambda x: total(x, 0), ("AB",)),
    "centred rows": Computation(lambda x: x - total(x, 1), ("AB",)),
    "centred columns": Computation(lambda x: [x - total(x, 0), total(x, 0)], ("AB",)),
    "centred in place": Computation(lambda x: Write(x, x - total(x, 1)), ("ABC",)),
    "scaled in place": Computation(lambda x: [Write(x, x * 2), total(x, 1)], ("AB",)),
    "centred channels": Computation(lambda x: x - total(x, 0, 2), ("ABC",)),
    "centred planes": Computation(lambda x: x - total(x, 0, 1), ("ABC",)),
    "softmax of rows": Computation(lambda x: like_softmax(x, 1), ("AB",), FLOATS),
    "softmax of columns": Computation(lambda x: like_softmax(x, 0), ("AB",), FLOATS),
    "row scans": Computation(lambda x: scan(x, 1), ("AB",)),
    "column scans": Computation(lambda x: scan(x, 0), ("AB",)),
    "quotients": Computation(quotients_below_the_largest, ("AB",), ("int8", "int32")),
    "any": Computation(lambda x: reduce(x > 2, "max", (1,)), ("AB",)),
    "gather": Computation(some_from_the_other_end, ("AB",)),
    "flattened": Computation(lambda x: -flat(x), ("AB",)),
    "flattened backwards": Computation(lambda x: views.flip(flat(x), 0), ("AB",)),
    "product": Computation(l0.MatMul, ("AB", "BC"), (*FLOATS, "float16")),
    "stored factor": Computation(lambda x, y: l0.MatMul(x, y / 2), ("AB", "BC"), FLOATS),
    "int8 product": Computation(twice_as_deep, ("9B", "BC"), ("int8",)),
    "batched product": Computation(l0.MatMul, ("ABC", "CD"), FLOATS),
    "windows": Computation(correlation, ("ABC", "DB"), (*FLOATS, "float16")),
    "linear layer": Computation(lambda x, y, z: l0.MatMul(x, y) - z, ("DAB", "DBC", "AC"), FLOATS),
    "depthwise": Computation(depthwise, ("A9BC", "9"), FLOATS),
    "depthwise colours": Computation(depthwise, ("13BC", "3"), ("float32",)),
    "halved product": Computation(lambda x, y: halved(l0.MatMul(x, y)), ("1B", "BC"), ("float32",)),
    "attention": Computation(attention, ("3AB", "CB"), ("float32",), exact=False),
    "product in place": Computation(add_product, ("AB", "BC", "AC"), ("float32",)),
    "convolution": Computation(convolution, ("1AB9", "9A"), ("float32",)),
    "Winograd": Computation(convolution, ("1ABC", "DA"), ("float32",)),
    "among weights": Computation(lambda x, y, _: l0.MatMul(x, y), ("1B", "BC", "D"), ("float32",)),
    "shared weights": Computation(lambda x, w: total(x * w, 2), ("A1C", "1BC")),
    "heavy column sums": Computation(lambda x: total(x / 2 / 4 + x, 0), ("AB",), FLOATS),
}


class Case(NamedTuple):
    name: str
    dtype: str
    layouts: tuple
    threads: int
    sizes: dict

    def arrays(self, empty):
        shapes = [
            [self.sizes.get(x) or int(x) for x in shape] for shape in COMPUTATIONS[self.name].shapes
        ]
        make = functools.partial(empty, dtype=self.dtype)
        return [LAYOUTS[x](make, tuple(y)) for x, y in zip(self.layouts, shapes, strict=True)]

    def grown(self, axis, size):
        return self._replace(sizes=self.sizes | {axis: size})


# The suite makes only this share of the random searches of computations that are dear to check.
SAMPLED = {"attention": 0.15, "depthwise": 0.15, "linear layer": 0.3, "product in place": 0.1}
SAMPLED |= dict.fromkeys(["convolution", "depthwise colours", "halved product", "int8 product"], 0)
SAMPLED |= dict.fromkeys(["among weights", "Winograd"], 0)
_AMONG_WEIGHTS = Case("among weights", "float32", ("dense", "transposed", "dense"), 2, {"B": 300})
_WINOGRAD = Case("Winograd", "float32", ("dense", "dense"), 2, {"B": 6, "C": 7})

# Searches that random draws seldom make: a case, the axis to grow, how far, and what to look for.
AIMED_SEARCHES = [
    (_AMONG_WEIGHTS.grown("D", tiling._FAR_CACHE // 4), "C", 2**10, "_COLD"),
    (Case("convolution", "float32", ("dense", "dense"), 2, {"B": 5}), "A", 2**8),
    (_WINOGRAD.grown("D", 33), "A", 2**11 + 1),
    (_WINOGRAD.grown("A", 130), "D", 2**7),
    (_WINOGRAD.grown("A", 33).grown("D", 40), "B", 2**7),
    (_WINOGRAD.grown("A", 33).grown("D", 40), "C", 2**8),
    (Case("depthwise colours", "float32", ("dense", "dense"), 2, {"B": 40}), "C", 2**9),
    (Case("halved product", "float32", ("dense", "transposed"), 2, {"B": 300}), "C", 2**10),
    (Case("int8 product", "int8", ("dense", "transposed"), 2, {"C": 40}), "B", 2**10),
    (Case("quotients", "int8", ("dense",), 2, {"A": order._FEW_ROWS}), "B", 2**19, "_MOST_SCRATCH"),
    (Case("pointwise", "complex128", ("transposed", "dense"), 2, {"A": 67}), "B", 2**12),
    (Case("windows", "float32", ("dense", "dense"), 2, {"A": 2, "B": 40, "D": 2}), "C", 2**16),
    (Case("product", "float32", ("one row", "one column"), 2, {"A": 67, "B": 130}), "C", 2**9),
    (Case("product", "float32", ("stepped", "transposed"), 2, {"A": 300, "C": 67}), "B", 2**6),
]


@functools.cache
def graph_for(name, dtype):
    function, shapes, *_ = COMPUTATIONS[name]
    named = [[int(letter) if letter.isdigit() else letter for letter in shape] for shape in shapes]
    return graph_of(function, *[np.empty(0, dtype)] * len(shapes), shapes=named)


@functools.cache
def executable_for(name, dtype, target):
    executable = cpu.prepare(graph_for(name, dtype))
    executable.target = target
    return executable


def random_line(draw, name, most_bytes):
    """A case, the axis to grow, and how far."""
    computation = COMPUTATIONS[name]
    letters = sorted(set("".join(computation.shapes)) - set("139"))
    others = WRITEABLE_LAYOUTS if name.endswith("in place") else LAYOUTS
    layouts = [
        draw.choice(["dense", "dense", "dense", "transposed", *others]) for _ in computation.shapes
    ]
    axis, dtype = draw.choice(letters), draw.choice(computation.dtypes)
    while True:
        sizes = {letter: 1 if letter == axis else draw.choice(SIZES) for letter in letters}
        # Small dtypes get no more elements than float32, to spare the reference's time.
        longest = most_bytes // max(4, np.dtype(dtype).itemsize) // math.prod(sizes.values())
        if longest > 1:
            return Case(name, dtype, tuple(layouts), draw.choice(THREADS), sizes), axis, longest


def flips(before, after):
    """Each threshold or option that both plans meet with other outcomes, and in which kernels.

    A threshold counts anew for each pair of kinds of kernel, since faults lie where options meet.
    """
    met = {name for name, _ in before} & {name for name, _ in after}
    changed = {name for name, _ in before ^ after if name in met}
    kinds = [{kind for name, kind in side if name == KIND} for side in (before, after)]
    pairs = itertools.product(*kinds)
    pairs = [
        (old, new)
        for old, new in pairs
        if old == new or (old not in kinds[1] and new not in kinds[0])
    ]
    return set(itertools.product(changed, pairs))


@functools.cache
def straddling_cases(name, target, is_sample):
    """The cases to run, and all the outcomes in them."""
    draw, cases, flipped, reached = random.Random(name), [], set(), set()

    share = SAMPLED.get(name, 1) if is_sample else 1

    def search(case, axis, longest, word=""):
        @functools.cache
        def outcomes(size):
            sized = case.grown(axis, size)
            seen.clear()
            executable_for(name, case.dtype, target).plan(sized.arrays(np.empty), sized.sizes)
            return frozenset(seen)

        def is_new(before, after):
            return any(word in threshold for threshold, _ in flips(before, after) - flipped)

        og.set_num_threads(case.threads)
        grid = sorted({-(-longest // 4**step) for step in range(16)})
        for low, high in itertools.pairwise(grid):
            for size in crossings(outcomes, low, high, is_new):
                flipped.update(flips(outcomes(size), outcomes(size + 1)))
                reached.update(outcomes(size), outcomes(size + 1))
                cases.extend([case.grown(axis, size), case.grown(axis, size + 1)])

    with watching() as seen:
        for case, *how in AIMED_SEARCHES:
            if case.name == name:
                search(case, *how)
        for lines, most_bytes in SEARCHES:
            for _ in range(round(lines * share)):
                search(*random_line(draw, name, most_bytes))
        for _ in range(int(FAR_SEARCH[0] * share * share)):
            search(*random_line(draw, name, FAR_SEARCH[1]), "_CACHE")
    return cases, reached


def small_whole_numbers(shape, dtype, random):
    """None is 0, so that any term that is left out shows in a sum."""
    halves = random.integers(-3, 3, shape, np.int8)
    return (halves + (halves >= 0)).astype(dtype)


def check_both_sides(name, target, is_sample):
    fill = functools.partial(small_whole_numbers, random=np.random.default_rng(0))
    compare = assert_same_bits if COMPUTATIONS[name].exact else assert_close
    for case in straddling_cases(name, target, is_sample)[0]:
        og.set_num_threads(case.threads)
        arrays = case.arrays(fill)
        copies = [x.copy(order="K") for x in arrays]
        expected = run(graph_for(name, case.dtype), copies, "numpy", **case.sizes)
        results = executable_for(name, case.dtype, target).plan(arrays, case.sizes).run(arrays)
        for got, wanted in zip(results + arrays, expected + copies, strict=True):
            compare(got, wanted, note=str(case))


@pytest.mark.parametrize("name", COMPUTATIONS)
def test_both_sides_of_each_threshold(name, set_threads):
    check_both_sides(name, processor(), True)


# The comparisons that these cases need not meet from both sides, and why.
EXEMPT = {
    "attention: max(_BLOCK, width)": "depends on the processor",
    "products: axis >= cut": "tells the axes of a part from the others",
    "tiling: least_rows > 16": "tells the first loop from the others, and only rounds a tile",
    "tiling: max(target.vector_bytes // min(body.widest, 4), 8 if body.widest <= 4 else 4)": (
        "depends on the processor"
    ),
}
ONLY_WITH_MASKS = {
    "layout: itemsize <= 4",
    "tiling: body.arithmetic <= _LIGHT_COLUMNS",
    "tiling: self.elements >= WIDE_ELEMENTS again",
    "tiling: len(body.find({'Literal'})) <= _MOST_LITERALS",
}


def test_the_cases_lie_on_both_sides_of_every_threshold(set_threads):
    """If this fails for a new threshold, add a computation or a size that reaches it."""
    reached = set().union(*[straddling_cases(name, processor(), True)[1] for name in COMPUTATIONS])
    one_sided = {name for name in THRESHOLDS if not {(name, True), (name, False)} <= reached}
    assert one_sided <= {*EXEMPT, *([] if processor().has_masks else ONLY_WITH_MASKS)}
    assert {*EXEMPT, *ONLY_WITH_MASKS} <= set(THRESHOLDS)
    tiled = set(Style) - {Style.SCATTER, Style.CHECK}  # test_scatter.py has those two
    assert {(f"{style.name} style", style) for style in tiled} <= reached


if __name__ == "__main__":
    poison_memory()
    targets = processor(), *other_processors()
    for name, target in itertools.product(sys.argv[1:] or COMPUTATIONS, targets):
        check_both_sides(name, target, False)
        print(f"{name}: vectors of {target.vector_bytes} bytes agree", flush=True)
