"""The stand-in's operators against their formulas."""

import json
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import opgraph as og
from opgraph.pytorch.rules.npu import OPERATORS
from tests.pytorch.eager import calls, outputs, randn
from tests.pytorch.stand_in import formulas
from tests.pytorch.stand_in.cases import CASES, WITH_GRADIENTS

CATALOG = Path(__file__).parents[4] / "shared" / "aclnn" / "torch-npu.jsonl"
TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=[case.name for case in cases])


def as_function(module, case):
    """A function of the case's tensors, and copies of those."""
    leaves, layout = tree_flatten((case.args, case.keywords))

    def function(*tensors):
        given = iter(tensors)
        filled = [next(given) if torch.is_tensor(x) else x for x in leaves]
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


def gradients(module, case):
    function, tensors = as_function(module, case)
    constants = [x.shape for x in map(case.keywords.get, ("pse", "bias")) if x is not None]
    inputs = [
        x.requires_grad_() for x in tensors if x.is_floating_point() and x.shape not in constants
    ]
    result = tree_leaves(function(*tensors))[0]
    return torch.autograd.grad(result, inputs, randn(*result.shape, dtype=result.dtype))


@each(WITH_GRADIENTS)
def test_gradients(torch_npu, case):
    assert_close(gradients(torch_npu, case), gradients(formulas, case))


def test_every_operator_has_a_case_and_every_gradient_is_compared():
    backward = {x.gradient.operator for x in OPERATORS.values() if x.gradient}
    public = {name.partition(".")[0] for name in OPERATORS if not name.startswith("_")}
    assert public - backward == {case.name for case in CASES}
    assert {name for name in public if OPERATORS[name].gradient} == {x.name for x in WITH_GRADIENTS}


def catalog():
    if not CATALOG.exists():
        pytest.skip("the folder `shared` is absent")
    return {row["name"]: row for row in map(json.loads, CATALOG.read_text("utf-8").splitlines())}


def test_every_documented_operator_whose_api_is_modelled_is_there():
    apis = set(og.apis())
    wanted = {n for n, row in catalog().items() if "formula" in row and apis & set(row["aclnn"])}
    assert len(wanted) >= 24
    assert wanted - OPERATORS.keys() == set()


@pytest.mark.parametrize("name", [name for name in OPERATORS if not name.startswith("_")])
def test_a_schema_is_torch_npus(name):
    row, schema = catalog()[name], torch._C.parse_schema(OPERATORS[name].schema)
    ours = [
        (x.name, x.kwarg_only, x.default_value if x.has_default_value() else ...)
        for x in schema.arguments
        if (name, x.name) != ("npu_fusion_attention_grad", "dropout_mask")
    ]
    theirs = [
        (x["name"], x.get("keyword_only", False), x.get("default", ...)) for x in row["params"]
    ]
    assert (ours, len(schema.returns)) == (theirs, len(row["returns"]))
