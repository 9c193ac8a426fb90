"""Complex values inside a model with real inputs and outputs."""

import numpy as np
import pytest

import opgraph as og
from opgraph import aclnn, l0
from opgraph.driver.export import onnx_refusal
from opgraph.ir import Graph, Input
from opgraph.ir import dtypes as dt
from opgraph.ir.structure import present_leaves
from tests.apis.harness import all_records
from tests.onnx.running import runner, session
from tests.onnx.test_records import delivered, tensors

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

COMPLEX_APIS = [api for api, x in all_records().items() if dt.complex64 in x.tested_dtypes()]


def with_real_interface(graph):
    """Each complex input and output as two real ones."""
    groups = [
        [Input(spec=x.spec.dense(x.dtype.real), name="x") for _ in range(1 + x.dtype.is_complex)]
        for x in graph.inputs
    ]
    joined = [l0.Complex(*group) if len(group) == 2 else group[0] for group in groups]
    graph = graph.map(lambda *_: None, joined)
    results, counts = delivered(graph), [size.value for size in graph.data_sizes]
    parts = [z for x in results for z in ([l0.Real(x), l0.Imag(x)] if x.dtype.is_complex else [x])]
    whole = Graph.of([x for group in groups for x in group], parts + counts)
    return whole.replace(results=tuple(parts), data_sizes=graph.data_sizes)


def assert_like_pytorch(api, inputs, expected):
    graph = og.lower(api, *inputs)
    paired = with_real_interface(graph)
    if reason := onnx_refusal(paired):
        assert reason.endswith("ONNX has no product of many complex numbers")
        return
    arrays = [z for x in tensors(inputs) for z in ([x.real, x.imag] if np.iscomplexobj(x) else [x])]
    found, results = iter(runner(paired)(*arrays)), []
    for value in delivered(graph):
        results.append(np.array(next(found), value.dtype.numpy))
        if value.dtype.is_complex:
            results[-1].imag = next(found)
    all_records()[api].compare(results[: len(present_leaves(graph.returns))], expected, inputs)


@pytest.mark.parametrize("api", [api for api in COMPLEX_APIS if "Inplace" not in api])
def test_every_api_on_complex_values(api):
    assert_like_pytorch(api, *next(all_records()[api].calls(dt.complex64)))


@pytest.mark.parametrize("functions", [False, True])
def test_a_complex_weight(functions):
    turns = np.exp(1j * np.arange(3)).astype(np.complex64)

    def rotated(x, y):
        return aclnn.real(aclnn.complex(x, y) * turns)

    x, y = np.random.default_rng(0).standard_normal((2, 5, 3), np.float32)
    graph, expected = og.trace(rotated, "float32[N,3]", "float32[N,3]"), ((x + 1j * y) * turns).real
    np.testing.assert_allclose(
        session(og.to_onnx(graph, functions=functions))(x, y)[0], expected, 1e-5
    )
    np.testing.assert_allclose(og.compile(graph, "onnx")(x, y), expected, 1e-5)
