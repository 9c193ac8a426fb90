"""CANN's interface facts, from a `shared` folder beside the checkout. Tests skip without it."""

import json
from functools import cache
from pathlib import Path

import pytest

import opgraph as og
from opgraph.ir.calls import TypedNumber
from opgraph.ir.dtypes import as_dtype
from tests.profiled_arguments import with_arguments

SHARED = Path(__file__).parents[2] / "shared"

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the CANN reference material is not beside the checkout"
)


def _rows(name, folder="aclnn"):
    return [json.loads(line) for line in (SHARED / folder / name).read_text("utf-8").splitlines()]


@cache
def catalog():
    return {row["name"]: row for row in _rows("catalog-more.jsonl") + _rows("catalog.jsonl")}


@cache
def cases():
    return _rows("cases.jsonl")


@cache
def torch_npu_operators():
    return {row["name"]: row for row in _rows("torch-npu.jsonl")}


@cache
def chip_facts():
    return {row["name"]: row for row in _rows("chips.jsonl")}


@cache
def kernel_facts():
    return {row["op"]: row for row in _rows("kernels.jsonl")}


@cache
def profiled_calls():
    return list(map(with_arguments, _rows("calls.jsonl", "profiles")))


def case_arguments(case):
    return [_argument(arg) for arg in case["args"]]


def _spec(tensor):
    storage = None
    if "storage" in tensor:
        storage = og.TensorSpec(tensor["storage"], "int8").size
    layout = tensor.get("strides"), tensor.get("offset", 0), storage
    return og.TensorSpec(tensor["shape"], tensor["dtype"], *layout)


def _number(value):
    if isinstance(value, list):
        return complex(*value)
    return float(value) if value in ("inf", "-inf", "nan") else value


def _argument(arg):
    match arg:
        case {"tensor": tensor}:
            return _spec(tensor)
        case {"tensors": tensors}:
            return [tensor and _spec(tensor) for tensor in tensors]
        case {"scalar": value, "dtype": name}:
            return TypedNumber(as_dtype(name).convert(_number(value)), as_dtype(name))
        case {"ints": values} | {"floats": values} | {"bools": values}:
            return values
        case {"dtype": name}:
            return name
    return _number(arg)
