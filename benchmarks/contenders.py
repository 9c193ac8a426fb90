"""Each library made ready for a case as its users would: compiled, with inputs in its own type."""

from __future__ import annotations

import functools
import io
import itertools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import onnx.parser
import torch

import opgraph as og
from benchmarks.cases import Case, Operand
from benchmarks.onnx_sessions import session_of
from benchmarks.timing import THREADS
from benchmarks.torch_arrays import as_torch
from benchmarks.torch_peers import Function

Call = Callable[[], Any]

jax.config.update("jax_cpu_enable_async_dispatch", False)  # quicker for one call at a time
torch.set_num_threads(THREADS)
torch.set_grad_enabled(False)
logging.getLogger("torch.onnx").setLevel(logging.ERROR)


def _on_storage(function: Callable[..., Any], operands: Sequence[Operand]) -> Callable[..., Any]:
    return lambda *stored: function(*[x.view(y) for x, y in zip(operands, stored, strict=True)])


class Contender(NamedTuple):
    function: Callable[..., Any]
    arguments: Callable[[Sequence[Operand]], Sequence[Any]]  # the operands in its own type

    def call(self, *turns: Sequence[Operand]) -> Call:
        """Several sets of operands take turns, so that each has left the cache when it is read."""
        calls = [functools.partial(self.function, *self.arguments(x)) for x in turns]
        rotation = itertools.cycle(calls)
        return calls[0] if len(calls) == 1 else lambda: next(rotation)()


def _torch_views(operands: Sequence[Operand]) -> list[Any]:
    return [x.view(as_torch(x.storage)) for x in operands]


def opgraph(case: Case, _operands: Sequence[Operand]) -> Contender:
    return Contender(case.ours, lambda operands: [x.view(x.storage) for x in operands])


def eager(case: Case, _operands: Sequence[Operand]) -> Contender:
    return Contender(case.torch, _torch_views)


def inductor(case: Case, _operands: Sequence[Operand]) -> Contender:
    torch.compiler.reset()
    compiled = torch.compile(lambda *tensors: case.torch(*tensors), dynamic=False, fullgraph=True)
    return Contender(compiled, _torch_views)


def _jax_arrays(operands: Sequence[Operand]) -> list[Any]:
    return [jax.numpy.array(x.storage) for x in operands]


def xla(case: Case, operands: Sequence[Operand]) -> Contender:
    compiled = jax.jit(_on_storage(case.jax, operands))
    if isinstance(compiled(*_jax_arrays(operands)), tuple):
        return Contender(lambda *stored: jax.block_until_ready(compiled(*stored)), _jax_arrays)
    return Contender(lambda *stored: compiled(*stored).block_until_ready(), _jax_arrays)


def _onnx_model(case: Case, operands: Sequence[Operand]) -> onnx.ModelProto:
    stored = [x.storage for x in operands]
    module, tensors = Function(_on_storage(case.torch, operands)).eval(), (*map(as_torch, stored),)
    if case.onnx == "script":
        torch.onnx.export(module, tensors, file := io.BytesIO(), dynamo=False)
        return onnx.load_from_string(file.getvalue())
    if case.onnx == "dynamo":
        return torch.onnx.export(module, tensors, verbose=False).model_proto
    if case.onnx == "opgraph":
        return og.to_onnx(og.trace(_on_storage(case.ours, operands), *stored))
    return onnx.parser.parse_model(case.onnx)


def onnx_runtime(case: Case, operands: Sequence[Operand]) -> Contender | None:
    if "bfloat16" in case.name:
        return None  # it has no bfloat16 kernels
    session = session_of(_onnx_model(case, operands))

    def arguments(turn: Sequence[Operand]) -> list[Any]:
        feeds = {item.name: x.storage for item, x in zip(session.get_inputs(), turn, strict=True)}
        return [[item.name for item in session.get_outputs()], feeds]

    return Contender(session.run, arguments)


PEERS = {"eager": eager, "Inductor": inductor, "XLA": xla, "onnxruntime": onnx_runtime}
