"""Arrays, lists of scalars and in-out lists of tensors reach every interface."""

from __future__ import annotations

import ctypes
from unittest.mock import Mock

import numpy as np
import pytest

import opgraph as og
from opgraph.backends.npu import abi
from opgraph.backends.npu.descriptors import c_arguments
from opgraph.backends.npu.placement import Placed
from opgraph.driver.signatures import python_signature
from opgraph.ir import dtypes as dt
from opgraph.ir.calls import TypedNumber
from opgraph.lowering.operands import Bools, Floats, InOuts, Scalars
from opgraph.targets.arguments import read_call
from opgraph.targets.examples import example_arguments
from tests.apis.declaring import declared

SPECS = ["f32[1]", "f32[2]"]
NUMBERS = [True, False], [0.5, 2], [3, 0.25]


def affine(xRef: InOuts, negate: Bools, scales: Floats, shifts: Scalars) -> None:
    for x, negated, scale, shift in zip(xRef, negate, scales, shifts, strict=False):
        x.store(x.load() * (-scale if negated else scale) + shift.load(x.dtype))


@pytest.fixture
def api():
    with declared("aclnnAffine", "mul", affine) as made:
        yield made


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_list_is_written_and_returned(api, backend):
    tensors = [np.float32([2]), np.float32([1, 4])]
    returned = og.call(api.name, tensors, *NUMBERS, backend=backend)
    assert [x.tolist() for x in tensors] == [[2], [2.25, 8.25]]
    assert list(map(id, returned)) == list(map(id, tensors))


def test_refusals(api):
    assert og.check(api.name, SPECS, None, [1], [1]).status == 161001
    assert og.check(api.name, SPECS, [1], [1], [1, None]).status == 161001
    assert "expected a sequence of bools" in og.check(api.name, SPECS, [2], [1], [1]).reason
    assert "sequence of real numbers" in og.check(api.name, SPECS, [1], [1j], [1]).reason


def test_graph_text(api):
    text = str(og.lower(api.name, SPECS, *NUMBERS))
    assert "(True, False), (0.5, 2.0), (int64(3), float64(0.25))" in text
    assert str(og.parse(text)) == text


def test_command_line(api):
    args, _ = read_call(api, ["f32[1]+f32[2]", "[true,0]", "0.5,1e3", "[float16:2, -1]"])
    assert args[1:] == ([True, 0], [0.5, 1000.0], [TypedNumber(2.0, dt.float16), -1])


def test_signature_and_example(api):
    assert "negate: bool | Sequence[bool]" in str(python_signature(api))
    assert example_arguments(api)[1] == (False,)


def test_the_c_interface(api):
    assert abi.phase_one(api)[1:5] == (ctypes.c_void_p,) * 4
    (call,) = og.lower(api.name, SPECS, *NUMBERS).program.nodes
    places = {x: Placed(0, x.spec) for x in (*call.operands, *call.results)}
    library = Mock(**{"aclCreateScalar.side_effect": [8, 16]})
    for descriptor in c_arguments(library, api, call, places)[1:]:
        descriptor.create(0)
    for maker, wanted in [
        (library.aclCreateBoolArray, np.bool_([1, 0])),
        (library.aclCreateFloatArray, np.float32([0.5, 2])),
        (library.aclCreateScalarList, np.uintp([8, 16])),
    ]:
        values, count = maker.call_args.args
        assert (bytes(values), count) == (wanted.tobytes(), 2)
