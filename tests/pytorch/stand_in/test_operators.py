"""The stand-in's operators against their formulas."""

import importlib
import re
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import opgraph as og
from opgraph.pytorch.rules.npu import OPERATORS
from tests.pytorch.eager import calls, outputs, randn
from tests.pytorch.stand_in import formulas
from tests.pytorch.stand_in.cases import CASES, TRIANGLE, WITH_GRADIENTS, Case
from tests.reference_data import needs_shared, torch_npu_operators

TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


@pytest.fixture(scope="module")
def torch_npu():
    with og.npu_stand_in():
        yield importlib.import_module("torch_npu")


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=[case.name for case in cases])


def as_function(module, case):
    """A function of the case's tensors, and copies of those."""
    leaves, layout = tree_flatten((case.args, case.keywords))

    def function(*tensors):
        left = iter(tensors)
        filled = [next(left) if torch.is_tensor(x) else x for x in leaves]
        args, keywords = tree_unflatten(filled, layout)
        result = getattr(module, case.name)(*args, **keywords)
        is_ours = case.name == "npu_fusion_attention" and module is not formulas
        return result[0] if is_ours else result

    return function, [x.clone() for x in leaves if torch.is_tensor(x)]


def expected_of(case):
    """The results, then the arguments as the call leaves them."""
    function, tensors = as_function(formulas, case)
    return outputs(function(*tensors)) + tensors


def assert_close(got, expected):
    tolerance = max(TOLERANCES.get(x.dtype, 0) for x in expected)
    for ours, theirs in zip(got, expected, strict=True):
        allowed = tolerance * theirs.is_floating_point()
        torch.testing.assert_close(ours, theirs, rtol=allowed, atol=allowed)


@each(CASES)
def test_values(torch_npu, case):
    function, tensors = as_function(torch_npu, case)
    assert_close(outputs(function(*tensors)) + tensors, expected_of(case))


@each(CASES)
def test_shapes_without_memory(torch_npu, case):
    function, tensors = as_function(torch_npu, case)
    expected = [(x.shape, x.dtype) for x in expected_of(case)[: -len(tensors)]]
    on_meta = function(*[x.to("meta") for x in tensors])
    with FakeTensorMode() as mode:
        on_fakes = function(*map(mode.from_tensor, tensors))
    for results in on_meta, on_fakes:
        assert [(x.shape, x.dtype) for x in outputs(results)] == expected


@each(CASES)
def test_from_torch(torch_npu, case):
    function, tensors = as_function(torch_npu, case)
    graph = og.from_torch(function, tensors)
    assert_close(outputs(og.compile(graph, "numpy")(*tensors)) + tensors, expected_of(case))
    if case.apis:
        assert calls(graph) == [f"aclnn{name}" for name in case.apis.split()]
    else:
        assert any(node.origin.decomposed for node in graph.torch_npu.nodes if node.origin)


def with_gradients(module, case):
    """A function that gives the gradients of the case's first result, and its tensors."""
    function, tensors = as_function(module, case)
    constants = [x.shape for x in map(case.keywords.get, ("pse", "bias")) if x is not None]
    positions = [
        n for n, x in enumerate(tensors) if x.is_floating_point() and x.shape not in constants
    ]

    def gradients(*tensors):
        tensors = [x.detach().requires_grad_(n in positions) for n, x in enumerate(tensors)]
        result = tree_leaves(function(*tensors))[0]
        incoming = torch.arange(result.numel()).cos().reshape(result.shape).to(result.dtype)
        return torch.autograd.grad(result, [tensors[n] for n in positions], incoming)

    return gradients, tensors


@each(WITH_GRADIENTS)
def test_gradients_and_their_replay(torch_npu, case):
    gradients, tensors = with_gradients(torch_npu, case)
    expected = with_gradients(formulas, case)[0](*tensors)
    assert_close(gradients(*tensors), expected)
    graph = og.record(gradients, *tensors)
    assert_close(outputs(og.compile(graph, "numpy")(*tensors)), expected)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    layout=st.sampled_from(["BSH", "SBH", "BSND", "BNSD"]),
    sizes=st.tuples(*[st.integers(1, 3)] * 5),
    is_causal=st.booleans(),
    is_strided=st.booleans(),
)
def test_attention_in_any_layout(torch_npu, layout, sizes, is_causal, is_strided):
    batch, key_heads, group, queries, more_keys = sizes

    def tensor(length, heads):
        lengths = {"B": batch, "S": length, "N": heads, "D": 4, "H": heads * 4}
        x = randn(*[lengths[axis] for axis in layout]).sin()
        return x.mT.contiguous().mT if is_strided else x

    key, heads = tensor(queries + more_keys, key_heads), key_heads * group
    mask = {"atten_mask": TRIANGLE, "sparse_mode": 3} if is_causal else {}
    args = tensor(queries, heads), key, key.cos(), heads, layout
    case = Case("npu_fusion_attention", None, args, mask)
    gradients, tensors = with_gradients(torch_npu, case)
    assert_close(gradients(*tensors), with_gradients(formulas, case)[0](*tensors))


def test_a_backward_pass_without_a_gradient_is_refused(torch_npu):
    x = randn(1, 1, 4, 4).requires_grad_()
    y = torch_npu.npu_add_rms_norm(x, x, torch.ones(4))[0]
    with pytest.raises(og.OpgraphError, match="no gradient for npu_add_rms_norm"):
        (y + x).sum().backward()
    query, key = x * 2, x * 3
    torch_npu.npu_apply_rotary_pos_emb(query, key, *[x.detach()] * 2, "BNSD")
    with pytest.raises(og.OpgraphError, match="no gradient for npu_apply_rotary_pos_emb"):
        key.sum().backward()
    y = torch_npu.npu_fusion_attention(x, x, x, 1, "BNSD", pse=x)[0]
    with pytest.raises(og.OpgraphError, match="for pse is not modelled"):
        y.sum().backward()


@pytest.mark.parametrize("device", ["npu", "meta"])
def test_bad_arguments_are_named(torch_npu, device):
    x = torch.ones(1, 2, 2, 8, device=device)
    for cause, call in {
        "gamma has shape": lambda: torch_npu.npu_rms_norm(x, x[0, 0, 0, :3]),
        "npu_rotary_mul: rotary_mode is 'x'": lambda: torch_npu.npu_rotary_mul(x, x, x, "x"),
        "inputLayout": lambda: torch_npu.npu_fusion_attention(x, x, x, 2, "ABC"),
        "sink is given": lambda: torch_npu.npu_fusion_attention(x, x, x, 2, "BSND", sink=x),
        "numbered 290": lambda: torch_npu.npu_dynamic_quant(x.half(), dst_type=290),
        "group_type is None": lambda: torch_npu.npu_grouped_matmul([x[0, 0]], [x[0, 0].T]),
    }.items():
        with pytest.raises(og.OpgraphError, match=cause):
            call()


def test_a_write_to_parts_of_one_tensor(torch_npu):
    heads, cos, sin = randn(1, 3, 4, 64), randn(1, 3, 1, 64), randn(1, 3, 1, 64).flip(1)
    expected = torch.cat([formulas.npu_rotary_mul(heads[:, :, :3], cos, sin), heads[:, :, 3:]], 2)
    saved = (heads * torch.ones(1, requires_grad=True)).sum()
    query, key = heads[:, :, :2], heads[:, :, 2:3]
    assert torch_npu.npu_apply_rotary_pos_emb(query, key, cos, sin)[1] is key
    torch.testing.assert_close(heads, expected)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.backward()


def test_every_operator_has_a_case_and_every_gradient_is_compared():
    backward = {x.gradient.operator for x in OPERATORS.values() if x.gradient}
    public = {name.partition(".")[0] for name in OPERATORS if not name.startswith("_")}
    assert public - backward == {case.name for case in CASES}
    assert {name for name in public if OPERATORS[name].gradient} == {x.name for x in WITH_GRADIENTS}


@needs_shared
def test_every_documented_operator_whose_api_is_modelled_is_there():
    apis = set(og.apis())
    wanted = {
        n
        for n, row in torch_npu_operators().items()
        if "formula" in row and apis & set(row["aclnn"])
    }
    assert len(wanted) >= 25
    assert wanted - OPERATORS.keys() == set()


@needs_shared
@pytest.mark.parametrize("name", [name for name in OPERATORS if not name.startswith("_")])
def test_a_schema_is_torch_npus(name):
    row, schema = torch_npu_operators()[name], torch._C.parse_schema(OPERATORS[name].schema)
    ours = [
        (x.name, x.kwarg_only, x.default_value if x.has_default_value() else ...)
        for x in schema.arguments
        if (name, x.name) != ("npu_fusion_attention_grad", "dropout_mask")
    ]
    theirs = [
        (x["name"], x.get("keyword_only", False), x.get("default", ...)) for x in row["params"]
    ]
    assert (ours, len(schema.returns)) == (theirs, len(row["returns"]))


def test_the_manual_lists_the_operators_and_marks_those_with_gradients():
    page = (Path(__file__).parents[3] / "docs" / "torch_npu.md").read_text("utf-8")
    table = page.partition("have gradients |")[2].partition("\n\n")[0]
    assert set(re.findall(r"\w+_\w+", table)) == {case.name for case in CASES}
    assert set(re.findall(r"\*\*(\w+)", table)) == {case.name for case in WITH_GRADIENTS}
