"""Each library made ready for a case as its users would: compiled, with inputs in its own type."""

from __future__ import annotations

import functools
import io
import logging
from collections.abc import Callable, Sequence
from typing import Any

import jax
import onnx.parser
import onnxruntime
import torch

import opgraph as og
from benchmarks.cases import Case, Operand
from benchmarks.timing import THREADS
from benchmarks.torch_arrays import as_torch

Call = Callable[[], Any]

jax.config.update("jax_cpu_enable_async_dispatch", False)  # quicker for one call at a time
torch.set_num_threads(THREADS)
torch.set_grad_enabled(False)
logging.getLogger("torch.onnx").setLevel(logging.ERROR)


def _on_storage(function: Callable[..., Any], operands: Sequence[Operand]) -> Callable[..., Any]:
    return lambda *stored: function(*[x.view(y) for x, y in zip(operands, stored, strict=True)])


def opgraph(case: Case, operands: Sequence[Operand]) -> Call:
    return functools.partial(case.ours, *[x.view(x.storage) for x in operands])


def eager(case: Case, operands: Sequence[Operand]) -> Call:
    return functools.partial(case.torch, *[x.view(as_torch(x.storage)) for x in operands])


def inductor(case: Case, operands: Sequence[Operand]) -> Call:
    torch.compiler.reset()
    compiled = torch.compile(lambda *tensors: case.torch(*tensors), dynamic=False, fullgraph=True)
    return functools.partial(compiled, *[x.view(as_torch(x.storage)) for x in operands])


def xla(case: Case, operands: Sequence[Operand]) -> Call:
    compiled = jax.jit(_on_storage(case.jax, operands))
    stored = [jax.numpy.array(x.storage) for x in operands]
    if isinstance(compiled(*stored), tuple):
        return lambda: jax.block_until_ready(compiled(*stored))
    return lambda: compiled(*stored).block_until_ready()


class _Module(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.function(*tensors)


def _onnx_model(case: Case, operands: Sequence[Operand]) -> bytes:
    stored = [x.storage for x in operands]
    module, tensors = _Module(_on_storage(case.torch, operands)).eval(), (*map(as_torch, stored),)
    if case.onnx == "script":
        torch.onnx.export(module, tensors, file := io.BytesIO(), dynamo=False)
        return file.getvalue()
    if case.onnx == "dynamo":
        model = torch.onnx.export(module, tensors, verbose=False).model_proto
    elif case.onnx == "opgraph":
        model = og.to_onnx(og.trace(_on_storage(case.ours, operands), *stored))
    else:
        model = onnx.parser.parse_model(case.onnx)
    return model.SerializeToString()


def onnx_runtime(case: Case, operands: Sequence[Operand]) -> Call | None:
    if "bfloat16" in case.name:
        return None  # it has no bfloat16 kernels
    stored, model = [x.storage for x in operands], _onnx_model(case, operands)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model, options)
    feeds = {item.name: x for item, x in zip(session.get_inputs(), stored, strict=True)}
    return functools.partial(session.run, [item.name for item in session.get_outputs()], feeds)


PEERS = {"eager": eager, "Inductor": inductor, "XLA": xla, "onnxruntime": onnx_runtime}
