"""Every API's record through export, the checker and onnxruntime, against PyTorch's values."""

import re

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import opgraph as og
from opgraph.driver.export import onnx_refusal
from opgraph.driver.sizes import solve_sizes
from opgraph.ir import Graph, OpgraphError
from opgraph.ir import dtypes as dt
from opgraph.ir.structure import leaves, map_leaves, present_leaves
from opgraph.lowering.registry import all_apis
from tests.apis.harness import all_records
from tests.onnx.running import exported, runner

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

SCATTERS_SUMS = "(?<!Masked)Scatter(Value|Add)?$|Index(Add|Put)|InplacePut|Histc|EmbeddingDense"
SCATTERS_SUMS += "|Bincount|Unique[2CD]|RepeatInterleave(Tensor|WithDim|$)"
SUMMED_GRADIENTS = r"(MaxPool.*|Pad\dd|Im2col|CtcLoss)Backward|UnfoldGrad"
# The promise: every API exports for every real dtype at every opset, but for these.
FIRST_OPSET = {
    **{api: (18, dt.INTEGERS) for api in og.apis() if re.search("Bitwise(And|Or|Xor)", api)},
    **{api: (18, dt.ALL) for api in og.apis() if all_apis()[api].family == "random"},
    **{api: (16, dt.ALL) for api in og.apis() if re.search(SCATTERS_SUMS, api)},
    **{api: (18, dt.ALL) for api in og.apis() if re.search("ScatterReduce|EmbeddingBag", api)},
    **{api: (16, dt.ALL) for api in og.apis() if re.search("MoeInitRoutingV", api)},
    **{api: (16, dt.FLOATS) for api in og.apis() if re.search(SUMMED_GRADIENTS, api)},
    **{api: (18, dt.ALL) for api in og.apis() if api.startswith("aclnnFlash")},  # with dropout
    "aclnnSignbit": (26, dt.FLOATS),
}
RESAMPLING_GRADIENTS = [x for x in og.apis() if re.search("(Upsample|GridSampler).*(Back|Grad)", x)]
FIRST_OPSET |= dict.fromkeys(RESAMPLING_GRADIENTS, (16, dt.ALL))
ALWAYS_COMPLEX = {"aclnnComplex", "aclnnPolar"}
# Every other API exports with a name for the size of its first axis.
SIZES_AS_ARGUMENTS = {"aclnnAmpUpdateScale", "aclnnGroupNorm"}
SIZES_AS_ARGUMENTS |= {"aclnnFlashAttentionVarLenScore", "aclnnFlashAttentionUnpaddingScoreGrad"}
SIZES_AS_ARGUMENTS |= {"aclnnDropoutGenMaskV2Tensor", "aclnnSimThreadExponential"}
SIZES_AS_ARGUMENTS |= {"aclnnAffineGrid", *[x for x in RESAMPLING_GRADIENTS if "Upsample" in x]}
SIZES_AS_ARGUMENTS |= {"aclnnCtcLoss", "aclnnCtcLossBackward"}
SIZES_AS_ARGUMENTS |= {"aclnnGroupNormBackward", "aclnnUnfoldGrad"}


def is_tensor(given):
    return isinstance(given, np.ndarray)


def tensors(inputs):
    return [x for x in leaves(inputs) if is_tensor(x)]


def real_calls(record, dtype):
    return [call for call in record.calls(dtype) if not any(map(np.iscomplexobj, leaves(call)))]


def main_dtype(record):
    return next(dtype for dtype in record.tested_dtypes() if not dtype.is_complex)


def delivered(graph):
    return [*graph.results, *[write.value for write in graph.writes]]


def side_by_side(graphs):
    """One graph for many calls, since a session takes longer to make than to run."""
    graphs = [with_own_sizes(graph, number) for number, graph in enumerate(graphs)]
    inputs = [value for graph in graphs for value in graph.inputs]
    whole = Graph.of(inputs, [value for graph in graphs for value in delivered(graph)])
    sizes = tuple(size for graph in graphs for size in graph.data_sizes)
    nodes = Graph.of(inputs, [*whole.results, *[size.value for size in sizes]]).nodes
    return whole.replace(nodes=nodes, data_sizes=sizes)


def with_own_sizes(graph, number):
    """With names for its sizes from data that no other graph has."""
    if not graph.data_sizes:
        return graph
    return og.parse(re.sub(r"\bcount(?=\d)", f"count{number}_", str(graph)))


def in_onnxruntime(graph, arrays, opset, **options):
    return runner(graph, opset, **options)(*arrays)


def in_reference_evaluator(graph, arrays, opset):
    model = exported(graph, opset)
    feeds = {formal.name: x for formal, x in zip(model.graph.input, arrays, strict=True)}
    return [np.asarray(x) for x in ReferenceEvaluator(model).run(None, feeds)]


def assert_right(record, calls, opset=18, graphs=None, run=in_onnxruntime, **options):
    graphs = graphs or [og.lower(record.api, *inputs) for inputs, _ in calls]
    arrays = [x for inputs, _ in calls for x in tensors(inputs)]
    outputs = iter(run(side_by_side(graphs), arrays, opset, **options))
    for graph, (inputs, expected) in zip(graphs, calls, strict=True):
        own = [next(outputs) for _ in delivered(graph)]
        record.compare(own[: len(present_leaves(graph.returns))], expected, inputs)


def opset_for(api, dtype, wanted):
    first, dtypes = FIRST_OPSET.get(api, (wanted, dt.ALL))
    return max(first, wanted) if dtype in dtypes else wanted


REAL_APIS = [api for api in all_records() if api not in ALWAYS_COMPLEX]


@pytest.mark.parametrize("api", REAL_APIS)
def test_every_real_dtype(api):
    """The dtypes take turns at the oldest opset, the default one and the newest."""
    record = all_records()[api]
    dtypes = [dtype for dtype in record.tested_dtypes() if not dtype.is_complex]
    for turn, wanted in enumerate((18, 13, 26)):
        for dtype in dtypes[turn::3]:
            assert_right(record, real_calls(record, dtype), opset_for(api, dtype, wanted))


def with_names(inputs, every_size):
    """Specs in which equal sizes have one name: all sizes above 1, or only the first axis's."""
    first = next((x.shape[0] for x in tensors(inputs) if x.ndim), None)

    def spec(x):
        named = [f"n{n}" if n > 1 and (every_size or n == first) else n for n in x.shape]
        return og.TensorSpec(named, x.dtype)

    return map_leaves(lambda x: spec(x) if is_tensor(x) else x, inputs)


def lowered_with_names(api, inputs, opset):
    """None where arguments tie the sizes to numbers, or the lowering needs them fixed."""
    for every_size in True, False:
        try:
            graph = og.lower(api, *with_names(inputs, every_size))
            graph.at(solve_sizes(graph, tensors(inputs)))
        except OpgraphError:
            continue
        if graph.input_names and not onnx_refusal(graph, opset):
            return graph
    return None


@pytest.mark.parametrize("api", REAL_APIS)
def test_named_dimensions(api):
    record = all_records()[api]
    opset = opset_for(api, main_dtype(record), 18)
    calls = real_calls(record, main_dtype(record))
    calls = [call for call in calls if all(x.size for x in tensors(call[0]))]
    named = [(call, lowered_with_names(api, call[0], opset)) for call in calls]
    named = [(call, graph) for call, graph in named if graph]
    assert bool(named) == (api not in SIZES_AS_ARGUMENTS and bool(tensors(calls[0][0])))
    if named:
        calls, graphs = zip(*named, strict=True)
        assert_right(record, calls, opset, graphs)


@pytest.mark.parametrize("api", [api for api in REAL_APIS if "Inplace" not in api])
def test_reference_evaluator_and_functions(api):
    record = all_records()[api]
    opset = opset_for(api, main_dtype(record), 18)
    calls = real_calls(record, main_dtype(record))[:1]
    assert_right(record, calls, opset, run=in_reference_evaluator)
    assert_right(record, calls, opset, optimize=False, functions=True)


@pytest.mark.parametrize("api", FIRST_OPSET)
def test_older_opsets_are_refused_by_name(api):
    record, (first, dtypes) = all_records()[api], FIRST_OPSET[api]
    dtype = next(dtype for dtype in record.tested_dtypes() if dtype in dtypes)
    graph = side_by_side([og.lower(api, *inputs) for inputs, _ in real_calls(record, dtype)])
    reason = onnx_refusal(graph, first - 1)
    assert reason.startswith(f"{api}: ")
    assert reason.endswith(f"from opset {first}")


@pytest.mark.parametrize("api", sorted(ALWAYS_COMPLEX))
def test_complex_results_are_refused_by_name(api):
    reason = onnx_refusal(og.lower(api, "float32[2]", "float32[2]"))
    assert reason.startswith(f"{api}: an output is complex64")
