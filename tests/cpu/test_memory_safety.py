"""A stray access would hit a page that may not be touched, and end the test run."""

import ctypes
import mmap
import os

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import opgraph as og
from opgraph import l0
from opgraph.backends.cpu.planning import plan
from opgraph.ir import dtypes as dt
from opgraph.ir.graph import Write
from opgraph.l0.core import accumulate, views
from opgraph.l0.core.structural import IndexOutOfRange
from tests.arrays import LAYOUTS, Maker, assert_same_bits, laid_out
from tests.cpu.graphs import LARGE, RandomProgram, graph_of, plan_of, run

PAGE = mmap.PAGESIZE


def pages(size):
    return mmap.mmap(-1, size, access=mmap.ACCESS_WRITE if os.name == "nt" else mmap.ACCESS_COPY)


def forbid_page(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(PAGE)
    if os.name == "nt":
        no_access, previous = 1, ctypes.c_uint32()
        assert ctypes.windll.kernel32.VirtualProtect(*page, no_access, ctypes.byref(previous))
    else:
        assert ctypes.pythonapi.mprotect(*page, 0) == 0


def fenced(x, at_end):
    """A copy with the same strides, whose last or first byte is next to a forbidden page."""
    if not x.size:
        return x
    low, high = np.lib.array_utils.byte_bounds(x)
    room = -(-(high - low) // PAGE) * PAGE
    memory = np.frombuffer(pages(room + 2 * PAGE), np.uint8)
    for fence in 0, PAGE + room:
        forbid_page(memory.ctypes.data + fence)
    start = PAGE + (room - (high - low)) * at_end + x.ctypes.data - low
    copy = np.ndarray(x.shape, x.dtype, memory, start, x.strides)
    copy[...] = x
    return copy


@pytest.fixture
def check_fenced(monkeypatch):
    """Runs a graph with its inputs, results and workspace against a fence at either end."""

    def check(graph, arrays):
        copies = [x.copy() for x in arrays]
        expected = run(graph, copies, "numpy") + copies
        for at_end in True, False:
            monkeypatch.setattr(
                plan, "allocate", lambda *like, end=at_end: fenced(np.empty(*like), end)
            )
            inputs = [fenced(x, at_end) for x in arrays]
            for got, wanted in zip(run(graph, inputs) + inputs, expected, strict=True):
                assert_same_bits(got, wanted)

    return check


def mixed_work(x, y):
    return [*[accumulate.reduce(x, "max", (axis,)) for axis in (0, 1)], Write(y, l0.Maximum(x, y))]


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
def test_tails_in_every_layout(dtype, each_processor, check_fenced):
    make = Maker(dtype)
    large = [(67, 33), (259, 515)] if each_processor == "native" else [(67, 33)]
    for shape in (1, 1), (3, 15), (2, 17), *large:
        x, y = make(*shape, low=1), make(*shape, low=1)
        for layout in LAYOUTS:
            check_fenced(graph_of(mixed_work, x, y), [laid_out(x, layout), laid_out(y, layout)])
        check_fenced(graph_of(mixed_work, x, y), [np.broadcast_to(x[:, :1], shape), y])


@pytest.mark.parametrize(
    ("dtype", "length"), [("uint8", 3), ("int16", 8), ("float32", 2), ("float32", 5), ("int64", 3)]
)
def test_many_short_rows(dtype, length, each_processor, check_fenced):
    x = Maker(dtype)(2**17 // length + 21, length, low=1)
    check_fenced(graph_of(lambda x: l0.Scan(x, combine="max", axes=(1,)), x), [x])


@pytest.mark.parametrize("shape", [(2301, 2403), (70_001, 77), (5, 1_100_003)])
def test_transposes_beyond_the_caches(shape):
    x = np.arange(shape[0] * shape[1], dtype=np.int32).reshape(shape).T
    assert (run(graph_of(lambda x: -x, x), [fenced(x, at_end=True)])[0] == -x).all()


@pytest.mark.parametrize("combine", ["max", "min"])
def test_a_search_among_bools_stops_only_once_it_has_found(combine, each_processor):
    marks = np.eye(400, dtype=bool)
    marks[::3] = False
    x = marks if combine == "max" else ~marks
    found = run(graph_of(lambda x: accumulate.reduce(x, combine, (1,)), x), [x])[0]
    assert (found.ravel() == getattr(x, combine)(1)).all()


def test_a_search_among_bools_still_checks_every_index():
    def any_taken(x, picks):
        return accumulate.reduce(l0.Take(x, picks, axis=1), "max", (1,))

    x, picks = np.ones((400, 400), bool), np.zeros((400, 400), np.int32)
    picks[7, 300] = 400
    with pytest.raises(IndexOutOfRange):
        run(graph_of(any_taken, x, picks), [x, picks])


def test_complex_tails(each_processor, check_fenced):
    for dtype in "complex64", "complex128":
        x = Maker(dtype)(19)
        check_fenced(graph_of(lambda x: x * views.flip(x, 0), x), [x])


def test_random_programs(check_fenced):
    for program in *map(RandomProgram, range(70)), *[RandomProgram(n, **LARGE) for n in range(30)]:
        check_fenced(program.grouped(), program.arrays)


def test_the_workspace_may_have_any_alignment():
    x = Maker("int32")(300, 300)
    graph = graph_of(lambda x: accumulate.reduce(x * x, "sum"), x).replace(kernels=())
    ready = plan_of(graph, [x])
    for shift in 1, 31, 63:
        memory = np.full(ready.workspace_size + 128, 7, np.uint8)
        start = -memory.ctypes.data % 64 + shift
        stop = start + ready.workspace_size
        assert ready.run([x], memory[start:stop])[0].item() == (x * x).sum()
        assert {*memory[:start], *memory[stop:]} == {7}


def test_unaligned_data():
    x = np.zeros(4 * 100 + 1, np.uint8)[1:].view(np.float32)
    x[...] = range(100)
    assert og.aclnn.inplace_add(x, x).tolist() == list(range(0, 200, 2))


@pytest.mark.parametrize("step", [1, -1])
def test_strides_beyond_32_bits(step):
    stride = 2**32 + PAGE
    memory = np.frombuffer(pages(stride + PAGE), np.int32)
    x = as_strided(memory, (2, 21), (stride, 4))[::step]
    x[...] = values = Maker("int32")(2, 21)
    graph = graph_of(lambda x: [accumulate.reduce(x, "sum", (1,)), Write(x, x * 2)], x.T)
    assert run(graph, [x.T])[0].ravel().tolist() == values.sum(0).tolist()
    assert x.tolist() == (values * 2).tolist()


def test_more_than_2_to_the_31_elements():
    size = 2**31 + 77
    memory = pages(size)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        memory.madvise(mmap.MADV_HUGEPAGE)  # untouched pages are then cheap to read
    x = np.frombuffer(memory, np.uint8)
    x[-2] = 9

    def find(x):
        return accumulate.reduce(l0.SelectV2(x > 0, accumulate.positions(x, 0), -1), "max")

    assert run(graph_of(find, x), [x])[0].item() == size - 2


@pytest.mark.parametrize("bad", [-1, 50, 2**40, -(2**63)])
@pytest.mark.parametrize("shape", [(3, 1), (3, 50), (4000, 50)])
def test_a_bad_index_is_refused_and_nothing_is_written(shape, bad):
    def lookup(x, picks, count):
        taken = views.broadcast_to(l0.Take(x, picks, axis=1), x.shape)
        return [Write(count, count + 1), Write(x, taken + 1)]

    x, count = fenced(np.ones((shape[0], 50), np.float32), True), np.zeros(5, np.int32)
    picks = np.zeros(shape, np.int64)
    picks[-2, 0] = bad
    with pytest.raises(IndexOutOfRange, match=f"index {bad} is outside an axis of size 50"):
        run(graph_of(lookup, x, picks, count), [x, picks, count])
    assert (x == 1).all() and not count.any()


def test_every_index_is_outside_an_empty_table():
    x, picks = np.ones((0, 4), np.float32), np.zeros((2, 1), np.int32)
    with pytest.raises(IndexOutOfRange, match="size 0"):
        run(graph_of(lambda x, picks: l0.Take(x, picks, axis=0), x, picks), [x, picks])


def test_a_named_size_may_be_zero():
    def totals(x):
        return [accumulate.reduce(x, "prod", (0,)), x.to(dt.int32)]

    x = np.ones((0, 3), np.float32)
    product, cast = run(graph_of(totals, x, shapes=[("N", 3)]), [x], N=0)
    assert product.tolist() == [[1, 1, 1]] and cast.shape == (0, 3)
