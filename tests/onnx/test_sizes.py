"""A model fails on the sizes that a compiled graph refuses, and is right on the others."""

import itertools
import math
import re

import numpy as np
import pytest
import torch
from torch.nn import functional

import opgraph as og
from opgraph import aclnn
from opgraph.ir import dims
from opgraph.ir.errors import Unsupported
from opgraph.ir.structure import present_leaves
from tests.apis.harness import all_records
from tests.arrays import assert_close
from tests.ir.test_algebra import SIZES, samples
from tests.onnx.running import LEVELS, exported, graph_of, operators, session
from tests.onnx.test_records import (
    REAL_APIS,
    lowered_with_names,
    main_dtype,
    opset_for,
    real_calls,
    tensors,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")


def ones(*shapes):
    return [np.ones(shape, np.float32) for shape in shapes]


def traced(function, *shapes):
    return og.trace(function, *[f"float32[{shape}]" for shape in shapes])


def dead_slice(x):
    aclnn.neg(x[7])
    return -x


def batch_norm(x, mean, variance):
    return aclnn.batch_norm(x, None, None, mean, variance, True)[0]


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("function", "shapes", "good", "bad", "condition"),
    [
        (lambda x: -x, ["32*h"], [64], [65], "x.shape[0] == 32*h"),
        (lambda x: -x, ["N+1"], [1], [0], "x.shape[0] == N+1"),
        (lambda x: -x, ["N,N"], [(2, 2)], [(2, 3)], "x.shape[1] == N"),
        (lambda x, y: x + y, ["N", "N"], [3, 3], [3, 1], "y.shape[0] == N"),
        (lambda x, y: -y, ["N", "(N+1)//2"], [3, 2], [3, 1], "y.shape[0] == (N+1)//2"),
        (lambda x, y: -y, ["N*M", "M"], [6, 3], [7, 3], "x.shape[0] == M*N"),
        (lambda x: -x[:8], ["N"], [8], [7], "N >= 8"),
        (lambda x: -x[-3:], ["N"], [3], [2], "N >= 3"),
        (lambda x, y: -x[: y.shape[0]], ["8", "N"], [8, 8], [8, 9], "N <= 8"),
        (lambda x, y: -x[: x.shape[0] // y.shape[0]], ["N", "M"], [4, 2], [4, 0], "M >= 1"),
        (lambda x: aclnn.amax(x), ["N"], [1], [0], "N >= 1"),
        (lambda x: aclnn.glu(x), ["N"], [4], [5], "-N+2*(N//2) >= 0"),
        (batch_norm, ["N,3", "3", "3"], [(2, 3), 3, 3], [(0, 3), 3, 3], "N >= 1"),
        (dead_slice, ["N"], [8], [7], "N >= 8"),
        (lambda x, y: aclnn.neg(y), ["2*N", "3"], [4, 3], [5, 3], "x.shape[0] == 2*N"),
    ],
)
def test_a_failure_names_the_condition(function, shapes, good, bad, condition, level):
    graph = traced(function, *shapes)
    compiled = og.compile(graph, "numpy")
    with pytest.raises(og.OpgraphError):
        compiled(*ones(*bad))
    for options in {}, {"opset": 13, "functions": True}:
        run = session(exported(graph, **options), level)
        assert_close(run(*ones(*good))[0], compiled(*ones(*good)))
        with pytest.raises(Exception, match=re.escape(f"requires {condition}")):
            run(*ones(*bad))


@pytest.mark.parametrize(
    "condition",
    [
        "N <= 8",
        "N % 2 == 0 and M != 1",
        "N == 0 or 8 % N == 0",
        "not (8 // N > 2 and M < 3)",
        "not (N > 4 or 7 // (M - 2) < -3 or M == 5)",
        "max(N, 3) - min(M, 2) > abs(N - 2 * M)",
        "(N - 5) // 3 == (M - 4) % -3",
        "N % 3",
        "1 // M * N > 2",
        "N / M > 1.5",
        "math.floor(N * 0.7) >= math.ceil(M / 2)",
        "N ** 2 < 5 * M",
    ],
)
def test_conditions_mean_what_they_mean_in_python(condition):
    graph = traced(lambda x: -x, "N,M").replace(conditions=(condition,))
    run = session(exported(graph))
    for n, m in itertools.product(range(11), range(7)):
        try:
            expected = bool(eval(condition, {"N": n, "M": m, "math": math}))
        except ZeroDivisionError:
            expected = False
        if expected:
            assert run(*ones((n, m)))[0].shape == (n, m)
        else:
            with pytest.raises(Exception, match=re.escape(f"requires {condition}")):
                run(*ones((n, m)))


@pytest.mark.parametrize("opset", [13, 18])
def test_sizes_are_computed_as_python_does(opset):
    found = [(dim, values) for _, dim, values in samples(opset) if len(values) == len(SIZES)]
    graph = graph_of(lambda x: [og.l0.DimSize(size=dim) for dim, _ in found], "float32[N,M]")
    run = session(exported(graph, opset))
    for index, sizes in enumerate(SIZES):
        expected = [values[index][1] for _, values in found]
        assert run(*ones((sizes["N"], sizes["M"]))) == expected, sizes


def test_a_condition_that_a_model_cannot_check_is_refused():
    graph = traced(lambda x: -x, "N").replace(conditions=("N % 0.3 < 0.1",))
    with pytest.raises(Unsupported, match=r"cannot check N % 0\.3"):
        og.to_onnx(graph)
    assert og.compile(graph, "onnx")(*ones(3)).tolist() == [-1] * 3


def test_a_graph_that_fits_every_size_has_no_checks():
    assert operators(exported(traced(lambda x: -x[::2, ::-1], "N,M"))).count("Where") == 0


def is_unused_bad_index(expected, found):
    """Recorded indices overrun an empty axis. Only onnxruntime checks them for an empty result."""
    is_bad_index = "out of data bounds" in str(found) and "requires" not in str(found)
    return is_bad_index and not any(x.size for x in present_leaves(expected))


def outcome(run, arrays):
    try:
        return run(*[x.copy() for x in arrays])
    except Exception as error:
        return error


@pytest.mark.parametrize("api", [api for api in REAL_APIS if "Inplace" not in api])
def test_every_api_at_small_sizes(api):
    """Each name in turn is 0, 1 and one more than in the API's record."""
    record = all_records()[api]
    dtype = main_dtype(record)
    opset = opset_for(api, dtype, 13 if len(api) % 2 else 18)
    inputs, _ = real_calls(record, dtype)[0]
    graph = all(x.size for x in tensors(inputs)) and lowered_with_names(api, inputs, opset)
    if not graph or graph.writes:
        pytest.skip("its first call needs fixed sizes, or writes a tensor")
    run, compiled = session(exported(graph, opset)), og.compile(graph, "numpy")
    recorded = {name: int(name[1:]) for name in graph.input_names}
    for name in sorted(recorded):
        for size in 0, 1, recorded[name] + 1:
            sizes = recorded | {name: size}
            shapes = [dims.substitute(x.shape, sizes) for x in graph.inputs]
            arrays = list(map(np.resize, tensors(inputs), shapes))
            expected, found = outcome(compiled, arrays), outcome(run, arrays)
            note = f"{[str(x.spec) for x in graph.inputs]} at {sizes}: {expected!r} {found!r}"
            if isinstance(expected, Exception):
                assert isinstance(expected, og.OpgraphError), note
                assert "requires" in str(found) or isinstance(expected, IndexError), note
                assert isinstance(found, Exception), note
            elif not is_unused_bad_index(expected, found):
                assert not isinstance(found, Exception), note
                for actual, wanted in zip(found, present_leaves(expected), strict=True):
                    assert_close(actual, wanted, 64, note)


@pytest.mark.parametrize("length", [0, 1, 100, 2**13, 2**13 + 1, 3_000_000])
def test_long_named_rows_keep_their_accuracy(length):
    def function(x):
        return aclnn.softmax(x, 1), aclnn.log_softmax(x, 1), aclnn.layer_norm(x, x.shape[1:])[0]

    x = np.random.default_rng(0).normal(3, 0.1, (1, length)).astype(np.float32)
    found = session(exported(traced(function, "1,N")))(x)
    exact = torch.from_numpy(x).double()
    np.testing.assert_allclose(found[0], exact.softmax(1), rtol=1e-5)
    np.testing.assert_allclose(found[1], exact.log_softmax(1), atol=1e-5)
    np.testing.assert_allclose(found[2], functional.layer_norm(exact, [length]), atol=1e-4)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_transposed_convolutions(rank):
    random = np.random.default_rng(rank)
    for _ in range(12):
        stride, dilation, kernel, size = random.integers(1, 4, (4, rank))
        padding = random.integers(0, ((size - 1) * stride + (kernel - 1) * dilation) // 2 + 1)
        extra, groups = random.integers(0, np.maximum(stride, dilation)), int(random.integers(1, 3))
        shapes = (2, 4, *size), (4, 3, *kernel), 3 * groups
        x, weight, bias = (random.normal(size=shape).astype(np.float32) for shape in shapes)
        geometry = (
            stride.tolist(),
            padding.tolist(),
            dilation.tolist(),
            True,
            extra.tolist(),
            groups,
        )
        expected = torch.convolution(*map(torch.from_numpy, (x, weight, bias)), *geometry)
        for spec in og.spec(x), og.TensorSpec(["N", 4, *"DHW"[:rank]], "float32"):
            graph = og.lower("aclnnConvolution", spec, weight, bias, *geometry)
            (found,) = session(exported(graph))(x, weight, bias)
            np.testing.assert_allclose(found, expected, atol=1e-4, err_msg=str(geometry))
