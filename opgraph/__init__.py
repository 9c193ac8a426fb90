"""A graph compiler for CANN's aclnn operator APIs."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

if not Path(__file__).with_name("passes").is_dir():  # a checkout without symlinks
    __path__.append(str(Path(__file__).parents[1]))

if TYPE_CHECKING:
    from opgraph import aclnn as aclnn
    from opgraph import l0 as l0
    from opgraph.ascend import launches as launches
    from opgraph.ascend.memory import device_memory as device_memory
    from opgraph.backends.cpu import get_num_threads as get_num_threads
    from opgraph.backends.cpu import set_num_threads as set_num_threads
    from opgraph.driver.cann_stand_in import cann_stand_in as cann_stand_in
    from opgraph.driver.compiled import compile as compile
    from opgraph.driver.eager import call as call
    from opgraph.driver.export import to_onnx as to_onnx
    from opgraph.driver.inspection import apis as apis
    from opgraph.driver.inspection import check as check
    from opgraph.driver.inspection import lower as lower
    from opgraph.driver.jit import jit as jit
    from opgraph.driver.verify import verify as verify
    from opgraph.exploring import explore as explore
    from opgraph.ir import Graph as Graph
    from opgraph.ir import OpgraphError as OpgraphError
    from opgraph.ir import TensorSpec as TensorSpec
    from opgraph.lowering.errors import AclnnError as AclnnError
    from opgraph.lowering.program import parse as parse
    from opgraph.lowering.signatures.parameters import ABSENT as ABSENT
    from opgraph.lowering.tracing.arrays import spec as spec
    from opgraph.lowering.tracing.tracer import trace as trace
    from opgraph.onnx_import import from_onnx as from_onnx
    from opgraph.passes.fusion.policy import FusionPolicy as FusionPolicy
    from opgraph.passes.pipeline import default_passes as default_passes
    from opgraph.passes.pipeline import optimize as optimize
    from opgraph.passes.rewrite import rule as rule
    from opgraph.profiles import read_profile as read_profile
    from opgraph.pytorch import from_torch as from_torch
    from opgraph.pytorch import map_operator as map_operator
    from opgraph.pytorch import npu_stand_in as npu_stand_in
    from opgraph.pytorch import record as record
    from opgraph.views.chips import compare_chips as compare_chips
    from opgraph.views.report import report as report

# Each public name and its module, which is imported on first use.
_HOMES = {
    "ABSENT": "lowering.signatures.parameters",
    "AclnnError": "lowering.errors",
    "FusionPolicy": "passes.fusion.policy",
    "Graph": "ir",
    "OpgraphError": "ir",
    "TensorSpec": "ir",
    "aclnn": "aclnn",
    "apis": "driver.inspection",
    "call": "driver.eager",
    "cann_stand_in": "driver.cann_stand_in",
    "check": "driver.inspection",
    "compare_chips": "views.chips",
    "compile": "driver.compiled",
    "default_passes": "passes.pipeline",
    "device_memory": "ascend.memory",
    "explore": "exploring",
    "from_onnx": "onnx_import",
    "from_torch": "pytorch",
    "get_num_threads": "backends.cpu",
    "jit": "driver.jit",
    "l0": "l0",
    "launches": "ascend",
    "lower": "driver.inspection",
    "map_operator": "pytorch",
    "npu_stand_in": "pytorch",
    "optimize": "passes.pipeline",
    "parse": "lowering.program",
    "read_profile": "profiles",
    "record": "pytorch",
    "report": "views.report",
    "rule": "passes.rewrite",
    "set_num_threads": "backends.cpu",
    "spec": "lowering.tracing.arrays",
    "to_onnx": "driver.export",
    "trace": "lowering.tracing.tracer",
    "verify": "driver.verify",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'opgraph' has no attribute {name!r}")
    module = importlib.import_module(f"opgraph.{_HOMES[name]}")
    globals()[name] = found = module if _HOMES[name] == name else getattr(module, name)
    return found


def __dir__() -> list[str]:
    return __all__
