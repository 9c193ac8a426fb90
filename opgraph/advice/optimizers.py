"""The steps of PyTorch's optimizers that torch_npu has fused, tensor by tensor or by foreach."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from opgraph.advice.edits import Advice, Model, full, is_backward, make_call, make_results
from opgraph.advice.fusions import Rewrite, trial_of
from opgraph.advice.patterns import Match, Pattern, call, named, one_of, where
from opgraph.ascend.program.trials import REFUSALS, Rejected
from opgraph.ir import Kind, Node, Origin, Value
from opgraph.ir import dtypes as dt


class Optimizer(NamedTuple):
    kind: str
    pattern: Pattern  # of one parameter's new value, which is named `y`
    rewrite: Callable[[Sequence[Match]], Rewrite]


def fused_steps(model: Model) -> Iterator[Advice]:
    """One piece of advice for all the parameters that a line updates."""
    states = {model.roots[x.value] for x in model.program.held if x.role == "optimizer state"}
    for optimizer in OPTIMIZERS if states else ():
        lines: dict[str, list[Match]] = defaultdict(list)
        for y in (y for node in model.calls if not is_backward(node) for y in node.results):
            match = next(optimizer.pattern(y, Match({"y": y})), None)
            if match and model.roots[match.mean] in states:
                lines[_line(y)].append(match)
        for line, matches in lines.items():
            with suppress(*REFUSALS):
                if any(_is_made_on(line, x.grad) for x in matches):
                    raise Rejected("the optimizer changes the gradient first, as the API would not")
                rewrite = optimizer.rewrite(matches)
                at, trial = matches[0].y.node, trial_of(model, rewrite)
                yield Advice(optimizer.kind, at, rewrite.text, trial, code=rewrite.code)


def _line(x: Value) -> str:
    return (x.node.origin or Origin()).source


def _is_made_on(line: str, x: Value) -> bool:
    return _line(x) == line and not is_backward(x.node)


def _viewed_anew(x: Value) -> Value:
    """A program makes a view just before its first use, and the fused call comes earlier."""
    if x.op.kind is not Kind.VIEW:
        return x
    return Node(x.op, [_viewed_anew(x.node.operands[0])], x.node.attrs).result


def _scaled(name: str, factor: str) -> Pattern:
    return call("Muls ForeachMulScalar", named(name), named(factor))


def _adamw_step() -> Pattern:
    grad = named("grad")
    mean = call("Lerps ForeachLerpScalar", named("mean"), grad, named("mean_rate"))
    square = call("Addcmul ForeachAddcmulScalar", _scaled("square", "beta2"), grad, grad)
    root = call("Sqrt ForeachSqrt", named("new_square", square))
    corrected = call("Divs ForeachDivScalarList", root, named("correction"))
    divisor = call("Adds ForeachAddScalar", corrected, named("eps"))
    param = named("decayed", one_of(_scaled("param", "decay"), named("param")))
    step = call("Addcdiv", param, named("new_mean", mean), divisor, named("step_size"))
    return where(step, lambda _, m: 0 < m.beta2 < 1 and 0 < m.mean_rate <= 1)


def _adamw(matches: Sequence[Match]) -> Rewrite:
    """The calls have only numbers that PyTorch derived, so the settings are worked back."""
    new: dict[Value, Value] = {}
    counts: dict[int, Value] = {}
    for m in matches:
        beta1 = 1 - m.mean_rate
        count = max(round(math.log(max(1 - m.correction**2, sys.float_info.min), m.beta2)), 1)
        rate = -m.step_size * (1 - beta1**count)
        decay = (1 - m.decay) / rate if m.decay and rate else 0.0
        if count not in counts:
            counts[count] = full((), count, dt.float32)
        before = make_call("aclnnSubs", counts[count], 1)
        tensors = m.param, m.mean, m.square, None, _viewed_anew(m.grad), before
        settings = rate, beta1, m.beta2, decay, m.eps
        param, mean, square = make_results("aclnnApplyAdamWV2", *tensors, *settings)
        new |= {m.y: param, m.new_mean: mean, m.new_square: square}
        new |= {m.decayed: param} if m.decay else {}
    no_decay = "" if any(m.decay for m in matches) else "weight_decay=0, "
    code = f"optimizer = torch.optim.AdamW(parameters, ..., {no_decay}fused=True)"
    return Rewrite(_TEXT, code, new, list(counts.values()))


def _sgd_step() -> Pattern:
    add, param = "Add ForeachAddList", named("param")
    grad = one_of(call(add, named("grad"), param, named("decay")), named("grad"))
    mean = call(add, named("kept", _scaled("mean", "momentum")), grad, named("undamped"))
    return call(add, param, named("new_mean", mean), named("step_size"))


def _sgd(matches: Sequence[Match]) -> Rewrite:
    groups: dict[Hashable, list[Match]] = defaultdict(list)
    seen: dict[Value, int] = defaultdict(int)
    for m in matches:
        seen[m.y] = seen[m.param] + 1  # the step's number, where several were recorded
        groups[seen[m.y], m.param.dtype, m.decay, m.momentum, m.step_size, m.undamped].append(m)
    new: dict[Value, Value] = {}
    for group in groups.values():
        m, size = group[0], len(group)
        lists = [[_viewed_anew(x.names[key]) for x in group] for key in ("param", "grad", "mean")]
        settings = m.decay or 0.0, m.momentum, -m.step_size, 1 - m.undamped
        results = make_results("aclnnFusedSgd", *lists, None, *settings)
        for x, param, mean in zip(group, results[:size], results[-size:], strict=True):
            new |= {x.y: param, x.kept: mean, x.new_mean: mean}
    return Rewrite(_TEXT, "optimizer = torch.optim.SGD(parameters, ..., fused=True)", new)


_TEXT = "make the optimizer that steps here with fused=True, and without foreach"

OPTIMIZERS = (
    Optimizer("fused_adamw", _adamw_step(), _adamw),
    Optimizer("fused_sgd", _sgd_step(), _sgd),
)
