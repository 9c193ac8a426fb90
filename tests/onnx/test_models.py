"""What a model looks like, how it is saved, and what is refused."""

import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional

import opgraph as og
from opgraph import aclnn
from opgraph.backends.onnx import OPSETS, arithmetic, weights
from opgraph.backends.onnx.rules import RULES, Rule
from opgraph.backends.onnx.runtime import Session
from opgraph.driver.export import onnx_refusal
from opgraph.ir.dtypes import as_dtype
from opgraph.ir.errors import NeedsFixedSize, Unsupported
from tests.arrays import Maker, assert_close, assert_same_bits
from tests.command_line import opgraph
from tests.onnx.running import assert_agrees, exported, graph_of, operators, runner


def step(x, target, total):
    loss = aclnn.l1_loss(aclnn.cumprod(x, 1), target)
    total += loss
    return {"loss": loss, "x": [x > target]}


def step_graph():
    return og.trace(step, *map(og.spec, ["float16[N,3]", "float32[N,3]", "float32[]"]))


def test_names_and_shapes():
    graph = exported(step_graph()).graph
    assert [x.name for x in graph.input] == ["x", "target", "total"]
    assert [x.name for x in graph.output] == ["loss", "x_0", "total_out"]
    shape = graph.output[1].type.tensor_type.shape
    assert [dim.dim_param or dim.dim_value for dim in shape.dim] == ["N", 3]
    (greater,) = [node for node in graph.node if node.op_type == "Greater"]
    assert greater.name == "aclnnGtTensor/Greater"
    assert greater.doc_string == f"test_models.py:{step.__code__.co_firstlineno + 3}"


def test_outputs_that_repeat_or_are_inputs_get_names_of_their_own():
    def function(out):
        negated = aclnn.neg(out)
        return out, negated, negated

    x = np.float32([1, 2])
    graph = og.trace(function, x)
    assert [x.name for x in exported(graph).graph.output] == ["out_1", "out_2", "out_3"]
    assert [x.name for x in exported(graph, output_names=[*"abc"]).graph.output] == [*"abc"]
    assert [y.tolist() for y in runner(graph)(x)] == [[1, 2], [-1, -2], [-1, -2]]


@pytest.mark.parametrize("opset", OPSETS)
def test_every_opset_loads_and_serves_any_batch(opset):
    calls = [(Maker("float16")(n, 3), Maker()(n, 3), Maker()()) for n in (0, 1, 7)]
    assert_agrees(step_graph(), *calls, opset=opset, slack=1)


def test_the_default_loads_in_older_runtimes():
    model = og.to_onnx(step_graph())
    assert (model.ir_version, [(x.domain, x.version) for x in model.opset_import]) == (
        8,
        [("", 18)],
    )


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (("aclnnGtTensor", "float32[N,3]", "float32[3]"), "Greater"),
        (("aclnnGtTensor", "float16[N,3]", "float32[3]"), "Cast Greater"),
        (("aclnnMul", "bfloat16[N]", "bfloat16[1]"), "Cast Cast Mul Cast"),
        (("aclnnRelu", "float32[N]"), "Relu"),
        (("aclnnSoftmax", "float32[N,9]", 1), "Softmax"),
        (("aclnnAddmm", "float32[4]", "float32[N,3]", "float32[3,4]"), "Gemm"),
        (("aclnnEmbedding", "bfloat16[9,4]", "int64[N,S]"), "Less Where Gather"),
        (("aclnnTopk", "float32[N,9]", 2), "TopK"),
        (("aclnnConstantPadNd", "float32[N,3]", [1, 2], 0), "Pad"),
        (("aclnnConvolution", "float32[N,3,8,8]", "float32[4,3,3,3]"), "Conv"),
        (("aclnnAvgPool2d", "float32[N,3,8,8]", [2, 2]), "AveragePool"),
        (("aclnnLayerNorm", "float32[N,8]", [8], "float32[8]", "float32[8]"), "LayerNormalization"),
    ],
    ids=lambda given: given[0] if isinstance(given, tuple) else "",
)
def test_models_are_plain(call, expected):
    for optimize in False, True:
        assert operators(exported(og.lower(*call), optimize=optimize)) == expected.split()


def test_functions_show_the_l0_graph():
    graph = og.lower("aclnnGtTensor", "float16[N,3]{strides=[1,N]}", "float32[3]")
    model = exported(graph, optimize=False, functions=True)
    assert operators(model) == [node.op.name for node in graph.nodes]
    assert {function.name for function in model.functions} == set(operators(model))


def test_functions_are_told_the_sizes_that_their_operands_lack():
    specs = og.spec("float32[N,3]"), og.spec("float32[3]")
    graph = og.trace(lambda x, y: np.broadcast_to(y, x.shape).reshape(-1), *specs)
    assert_agrees(graph, (Maker()(4, 3), Maker()(3)), functions=True)


@pytest.mark.parametrize("rectified", [False, True])
def test_max_pool_keeps_nan_and_infinity_after_a_convolution(rectified):
    make = Maker()
    x, filters = make(1, 16, 8, 8), make(16, 16, 1, 1, low=1)
    x[0, 0, 0, 1], x[0, 0, 4:6, 4:6], x[0, 0, 6, 0] = np.nan, -np.inf, np.inf

    def function(x):
        y = aclnn.convolution(x, filters)
        return aclnn.max_pool2d_with_indices(aclnn.relu(y) if rectified else y, [2, 2])[0]

    graph = og.trace(function, x)
    model = exported(graph)
    assert "MaxPool" in operators(model)
    y = functional.conv2d(torch.from_numpy(x), torch.from_numpy(filters))
    expected = functional.max_pool2d(y.relu() if rectified else y, 2).numpy()
    (actual,) = Session(model.SerializeToString(), 1).run([x], [graph.outputs[0].spec])
    assert_close(actual, expected, slack=16)


def weighted():
    make = Maker("bfloat16")
    table, bias, unused, x = make(40, 30).T, make(40), make(9), make(2, 30)

    def function(x):
        aclnn.neg(unused)
        return aclnn.addmm(bias, x, table)

    return og.trace(function, x), x


@pytest.mark.parametrize("way", ["inside", "asked", "too large"])
def test_weights(way, tmp_path, monkeypatch):
    graph, x = weighted()
    if way == "too large":
        monkeypatch.setattr(weights, "LARGEST_MESSAGE", 2000)
        with pytest.raises(og.OpgraphError, match="exceed ONNX's 2 GB; give path="):
            og.to_onnx(graph)
    path = tmp_path / "model.onnx"
    model = og.to_onnx(graph, path=path, external_data=way == "asked")
    assert [formal.name for formal in model.graph.input] == ["x"]
    assert len(model.graph.initializer) == 2
    files = ["model.onnx"] + ["model.onnx.data"] * (way != "inside")
    assert sorted(file.name for file in tmp_path.iterdir()) == files
    onnx.checker.check_model(path, full_check=True)
    (actual,) = Session(str(path), 1).run([x], [graph.outputs[0].spec])
    assert_close(actual, og.compile(graph, "numpy")(x))


@pytest.mark.parametrize("external_data", [False, True])
@pytest.mark.parametrize("dtype", ["int4", "float8_e4m3fn", "float8_e5m2"])
def test_quantized_weights(dtype, external_data, tmp_path):
    levels = np.arange(3001, dtype=np.float32) % 16 - 8
    weight = levels.astype(as_dtype(dtype).numpy)
    graph = og.trace(lambda x: x + aclnn.cast(weight, "float32"), levels)
    og.to_onnx(graph, 21, optimize=False, path=tmp_path / "m.onnx", external_data=external_data)
    (actual,) = Session(str(tmp_path / "m.onnx"), 1).run([levels], [graph.outputs[0].spec])
    assert_same_bits(actual, 2 * levels)


def test_the_back_end_shares_weights_and_makes_writes():
    scale, x = np.float32([2]), np.float32([1, 2, 3, 4])

    def function(x):
        x *= scale

    compiled = og.compile(og.trace(function, x[::2]), "onnx")
    compiled(x[::2])
    scale[0] = 5
    compiled(x[::2])
    assert_same_bits(x, np.float32([10, 2, 30, 4]))


@pytest.mark.parametrize("functions", [False, True])
def test_a_refusal_names_its_cause_and_writes_nothing(functions, tmp_path):
    graph = og.lower("aclnnCumprod", "complex64[3]", 0)
    with pytest.raises(Unsupported) as refusal:
        og.to_onnx(graph, functions=functions, path=tmp_path / "model.onnx")
    assert str(refusal.value) == onnx_refusal(graph)
    assert onnx_refusal(graph).startswith("input is complex64, which onnxruntime does not load")
    assert not list(tmp_path.iterdir())
    assert onnx_refusal(step_graph()) is None


def test_a_core_op_without_a_rule_is_refused(monkeypatch):
    monkeypatch.delitem(RULES, og.l0.Neg)
    assert onnx_refusal(og.lower("aclnnNeg", "int8[2]")).endswith("there is no ONNX form of Neg")


def test_a_name_that_no_shape_reveals_is_refused():
    graph = graph_of(lambda x: og.l0.Iota(size=og.spec("int8[N]").shape[0]), "int8[N*M]")
    with pytest.raises(NeedsFixedSize, match=r"dimension . needs a fixed size, because no input"):
        og.to_onnx(graph)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opset": 12}, "opset is 12; expected 13 to 28"),
        ({"opset": 29}, "opset is 29; expected 13 to 28"),
        ({"opset": 18.0}, "opset is 18.0; expected 13 to 28"),
        ({"output_names": ["a"]}, "expected 3 names"),
        ({"output_names": ["a", "a", "b"]}, "'a' is not a name, or is taken"),
        ({"output_names": ["a", "x", "b"]}, "'x' is not a name, or is taken"),
        ({"external_data": True}, "needs a path"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(og.OpgraphError, match=message):
        og.to_onnx(step_graph(), **options)


def test_only_graphs_with_outputs_export():
    with pytest.raises(og.OpgraphError, match="takes a graph, not a function"):
        og.to_onnx(step)
    with pytest.raises(Unsupported, match="returns and writes nothing"):
        og.to_onnx(og.trace(lambda x: None, np.ones(2)))


def test_the_command_verifies_at_two_sizes(tmp_path):
    path = tmp_path / "gt.onnx"
    outcome = opgraph(f"export aclnnGtTensor float16[N,M] int32[M] -o {path} --opset 13 --verify")
    assert outcome.out.splitlines() == [
        f"{path}: (self, other) -> (out), opset 13, 15 nodes",
        "M=3 N=4 largest difference from numpy: 0",
        "M=8 N=9 largest difference from numpy: 0",
    ]
    assert onnx.load(path).opset_import[0].version == 13


def test_the_command_verifies_indices_into_a_short_axis(tmp_path):
    outcome = opgraph(f"export aclnnEmbedding float32[1,4] int64[9] -o {tmp_path}/e.onnx --verify")
    assert (outcome.code, outcome.out.splitlines()[1]) == (0, "largest difference from numpy: 0")


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_the_command_notices_a_wrong_model(dtype, tmp_path, monkeypatch):
    monkeypatch.setitem(RULES, og.l0.Neg, Rule(lambda site, x: arithmetic.absolute(x), None, True))
    outcome = opgraph(f"export aclnnNeg {dtype}[9] -o {tmp_path}/neg.onnx --verify")
    assert outcome.code == 1
    assert outcome.err.endswith("differs from numpy beyond rounding in out\n")


def test_the_command_keeps_the_old_file_when_it_refuses(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text("old")
    outcome = opgraph(f"export aclnnBitwiseOrTensor int8[2] int8[2] -o {path} --opset 17")
    assert (outcome.code, path.read_text()) == (1, "old")
    assert "ONNX has BitwiseOr from opset 18" in outcome.err


def test_the_command_does_not_replace_its_input(tmp_path):
    path = tmp_path / "step.opgraph"
    path.write_text(text := str(step_graph()))
    assert "is also an input" in opgraph(f"export {path} -o {path}").err
    assert path.read_text() == text


def test_conditions_on_sizes_are_in_the_metadata():
    assert not exported(step_graph()).metadata_props
    model = exported(step_graph().replace(conditions=("N <= 512", "N % 2 == 0")))
    recorded = {entry.key: entry.value for entry in model.metadata_props}
    assert recorded == {"opgraph.conditions": "N <= 512\nN % 2 == 0"}
