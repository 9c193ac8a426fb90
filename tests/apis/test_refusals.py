"""Calls with one argument changed: each runs, or is refused by naming an argument."""

import random
import re
from fnmatch import fnmatch
from functools import cache

import numpy as np
import pytest

import opgraph as og
from opgraph.ir.calls import ALLOCATE, TypedNumber
from opgraph.ir.dtypes import ORDERED
from opgraph.ir.structure import leaves, map_leaves
from opgraph.lowering.errors import Meaningless, NotModelled
from opgraph.lowering.library_rules import LIBRARY_RULES
from opgraph.lowering.registry import all_apis
from opgraph.lowering.signatures.parameters import Role
from tests.apis.harness import all_records
from tests.reference_data import case_arguments, cases, needs_shared

CALLS_AN_API = 12
LARGEST_RUN = 10_000  # elements
NUMBERS = [0, 1, -1, 2, 3, -4, 9, 300]
REALS = [0.0, 0.5, -1.5, 1e39, np.inf, -np.inf, np.nan]


def changed_tensors(spec):
    shape = spec.shape
    shapes = [(), (0,), (1,), (1,) * 9, shape[1:], shape[::-1], (1, *shape), (2, *shape)]
    for axis, size in enumerate(shape):
        shapes += [(*shape[:axis], new, *shape[axis + 1 :]) for new in (0, 1, size + 1)]
    reshaped = [og.TensorSpec(new, spec.dtype) for new in shapes]
    return reshaped + [og.TensorSpec(shape, dtype) for dtype in ORDERED]


def changes(parameter, given):
    match parameter.ctype.name:
        case "aclTensor":
            return [None, *changed_tensors(given or og.spec("float32[3]"))]
        case "aclTensorList":
            last = changed_tensors(given[-1]) if given and given[-1] else []
            return [None, [], *[[*given[:-1], new] for new in [None, *last]]] if given else [None]
        case "aclScalar":
            typed = [TypedNumber(dtype.convert(1), dtype) for dtype in ORDERED]
            return [None, *typed, *NUMBERS, *REALS, 2**63 - 1, 1j]
        case "aclScalarList":
            return [None, [], given[1:], *[[*given[1:], new] for new in (None, 1, 0.5, 1j)]]
        case "aclIntArray":
            given = list(given or [0])
            return [None, [], given * 2, given[1:], *[[*given[1:], new] for new in NUMBERS]]
        case "aclDataType":
            return [None, *ORDERED]
        case "float" | "double":
            return REALS
        case "char*":
            return [None, "", "other"]
    return [False, True] if parameter.ctype.name == "bool" else NUMBERS


def mutated(api, seeds, count):
    choose = random.Random(api.name).choice
    for _ in range(count):
        args = list(choose(seeds))
        position = choose(range(len(args)))
        args[position] = choose(changes(api.parameters[position], args[position]))
        yield args


def recorded_call(api):
    """The first sample of the API's record, as phase 1's arguments."""
    record = all_records()[api.name]
    inputs, _ = next(record.calls(record.tested_dtypes()[0]))
    outputs = og.call(api.name, *inputs, backend="numpy") if api.outputs else None
    args = [None if arg is ALLOCATE else arg for arg in api.arrange(inputs, {}, outputs)]
    return [
        map_leaves(og.spec, arg) if item.is_tensor and arg is not None else arg
        for item, arg in zip(api.parameters, args, strict=True)
    ]


@cache
def reference_calls():
    calls = {}
    for case in cases():
        if case["api"] in all_apis():
            calls.setdefault(case["api"], []).append(case_arguments(case))
    return calls


def assert_names_an_argument(api, argument, args):
    named = set(re.split(r" and |\[\d+\]", argument)) - {""}
    assert named and named <= {item.name for item in api.parameters}, (argument, args)


def run(api, args):
    def zeros(given):
        is_tensor = isinstance(given, og.TensorSpec)
        return np.zeros(given.shape, given.dtype.numpy) if is_tensor else given

    pairs = list(zip(api.parameters, map_leaves(zeros, args), strict=True))
    inputs = [arg for item, arg in pairs if item.role is not Role.OUT]
    outputs = [arg for item, arg in pairs if item.role is Role.OUT]
    out = outputs[0] if len(outputs) == 1 else outputs or None
    og.call(api.name, *inputs, out=out, backend="numpy")


def check_and_run(api, args):
    try:
        verdict = og.check(api.name, *args)
    except NotModelled:  # a mode that opgraph leaves out
        return
    cited = [rule for rule in LIBRARY_RULES if rule.explain("") in verdict.reason]
    name = (api.twin_of or api).name.removeprefix("aclnn")
    assert not cited or any(fnmatch(name, x) for rule in cited for x in rule.apis.split()), (
        verdict,
        args,
    )
    if not verdict and "this chip has no" not in verdict.reason:  # no argument is at fault there
        assert_names_an_argument(api, verdict.argument, args)
    if any(isinstance(x, og.TensorSpec) and x.size > LARGEST_RUN for x in leaves(args)):
        return
    try:
        run(api, args)
    except og.AclnnError as error:
        assert_names_an_argument(api, error.argument, args)
        assert isinstance(error, Meaningless) or not verdict, (error, args)
    except og.OpgraphError as error:
        # A zero is out of range for an empty axis, and zeros are no distribution.
        assert isinstance(error, IndexError), (error, args)


@pytest.mark.parametrize("name", og.apis())
def test_changed_records(name):
    api = all_apis()[name]
    for args in mutated(api, [recorded_call(api)], CALLS_AN_API):
        check_and_run(api, args)


@needs_shared
def test_changed_reference_calls():
    for name, seeds in reference_calls().items():
        api = all_apis()[name]
        for args in mutated(api, seeds, CALLS_AN_API):
            check_and_run(api, args)
