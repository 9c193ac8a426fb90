"""`torch.compile(model, backend="opgraph")`.

AOTAutograd supplies the backward graph, and takes care of mutated and aliased tensors.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.node import map_arg
from torch.nn.attention import SDPBackend, sdpa_kernel

from opgraph.driver.cache import Cache
from opgraph.driver.compiled import Compiled
from opgraph.ir import OpgraphError
from opgraph.ir.opaque import Unmapped
from opgraph.pytorch import aliases, generator
from opgraph.pytorch.interpreter import Interpreter, interpret
from opgraph.pytorch.results import Results
from opgraph.pytorch.tensors import SYMBOLIC

Runner = Callable[..., Sequence[Any]]


def backend(module: Any, examples: Sequence[Any], options: dict[str, Any] | None = None) -> Any:
    """`options={"backend": "numpy"}` picks another of opgraph's back ends."""
    if unknown := set(options or {}) - {"backend"}:
        raise OpgraphError(f"unknown options {sorted(unknown)}; the only one is 'backend'")
    forward = partial(_compile, (options or {}).get("backend"))
    aliases.remove_idle_dropouts(module)
    written_nodes = aliases.written_nodes(module, examples)
    aliases.refuse_strides_of_written(module, written_nodes)
    placeholders = module.graph.find_nodes(op="placeholder")
    written = {index for index, node in enumerate(placeholders) if node in written_nodes}
    if not written:
        return _with_autograd(forward, module, examples)
    # AOTAutograd's code is right only for separate arguments, and torch.compile does not check.
    is_traceable = not aliases.overlaps_written(examples, written)
    compiled = _with_autograd(forward, module, examples) if is_traceable else None
    later: Cache[Runner] = Cache(64)

    def run(*args: Any) -> Any:
        if aliases.overlaps_written(args, written):
            cause = "an argument that it writes overlaps another"
            warnings.warn(f"PyTorch runs this call, because {cause}", stacklevel=1)
            return module(*args)
        if compiled:
            return compiled(*args)
        return later.get(tuple(map(_form, args)), lambda: _with_autograd(forward, module, args))(
            *args
        )

    return run


def _with_autograd(forward: Callable[[Any], Runner], module: Any, examples: Sequence[Any]) -> Any:
    compiler = aot_autograd(
        fw_compiler=partial(_for_any_sizes, forward),
        bw_compiler=partial(_for_any_sizes, partial(_or_pytorch, forward)),
    )
    context = TracingContext.try_get() or TracingContext(FakeTensorMode(shape_env=ShapeEnv()))
    # The CPU's fused attention has no decomposition of its gradient.
    with tracing(context), sdpa_kernel(SDPBackend.MATH):
        return compiler(module, examples)


def _or_pytorch(compile_graph: Callable[[Any], Runner], module: Any) -> Runner:
    """By now the forward pass has run, so a refusal would leave the user without gradients."""
    try:
        return compile_graph(module)
    except Unmapped as error:
        warnings.warn(f"PyTorch runs this backward pass, because {error}", stacklevel=1)
        runner: Runner = module
        return runner


def _for_any_sizes(compile_graph: Callable[[Any], Runner], module: Any, _examples: Any) -> Any:
    """A graph with symbolic sizes is traced again for each set of them that it meets.

    So is one with `as_strided`, for each storage offset: torch.compile does not check those.
    """
    fakes = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    sees_offsets = any("as_strided" in str(node.target) for node in module.graph.nodes)
    if not sees_offsets and not any(map(_is_symbolic, fakes)):
        return make_boxed_func(compile_graph(module))
    runners: Cache[Runner] = Cache(64)

    def specialize(args: Sequence[Any]) -> Runner:
        distinct = [arg.detach() if torch.is_tensor(arg) else arg for arg in args]
        with torch.no_grad(), torch.fx.traceback.preserve_node_meta():
            run = torch.fx.Interpreter(module).run
            return compile_graph(
                make_fx(run, tracing_mode="fake", _allow_non_fake_inputs=True)(*distinct)
            )

    def run(*args: Any) -> Sequence[Any]:
        return runners.get(tuple(map(_form, args)), lambda: specialize(args))(*args)

    return make_boxed_func(run)


def _is_symbolic(fake: Any) -> bool:
    if isinstance(fake, torch.Tensor):
        return any(map(_is_symbolic, (*fake.shape, *fake.stride(), fake.storage_offset())))
    return isinstance(fake, SYMBOLIC)


def _form(arg: Any) -> Hashable:
    return (arg.shape, arg.stride(), arg.storage_offset()) if torch.is_tensor(arg) else repr(arg)


def _compile(backend: str | None, module: Any) -> Runner:
    placeholders = module.graph.find_nodes(op="placeholder")
    outputs = module.graph.output_node().args[0]
    assertions = [node for node in module.graph.nodes if "_assert_async" in str(node.target)]
    results = Results(module, [*(node.args[0] for node in assertions), *outputs])

    def trace(interpreter: Interpreter) -> tuple[Any, ...]:
        interpreter.checked_by_caller = assertions
        values = interpreter.values(module, list(map(interpreter.argument, placeholders)))
        return tuple([values[node] for node in results.computed])

    # The graph's constants are real tensors, and tracing must not use up the program's draws.
    with unset_fake_temporarily(), torch.random.fork_rng(devices=()):
        compiled = Compiled(interpret(trace), backend)
        reseed = generator.reseeder(compiled.graph)

    def run(*args: Any) -> list[Any]:
        if reseed:
            reseed()
        values = results.laid_out(compiled(*filter(torch.is_tensor, args)), args)
        values.update(zip(placeholders, args, strict=True))
        for node in assertions:
            node.target(values[node.args[0]], *node.args[1:])
        return list(map_arg(outputs, lambda node: values.get(node, node.meta["val"])))

    return run
