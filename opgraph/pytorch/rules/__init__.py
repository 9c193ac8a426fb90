"""Which aclnn calls and views stand for each ATen operator.

A table's key is an operator's name, or its name and overload where the overloads differ in
meaning. In-place and `out=` forms follow from the plain one. These rules give PyTorch's values;
`torch_npu.RULES` has those that take their place for showing what torch_npu calls.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.utils import _pytree as pytree

from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.layouts import Layouts
from opgraph.pytorch.mapping import MappingError, UserRule
from opgraph.pytorch.operation import NoApi, Operation, Rule
from opgraph.pytorch.rules import (
    attention,
    composites,
    copies,
    elementwise,
    foreach,
    gradients,
    grouped,
    layers,
    npu,
    quant,
    random,
    reductions,
    resample,
    scatters,
    selection,
    torch_npu,
    views,
)

ALIASING: dict[str, Rule] = views.RULES | copies.MAY_ALIAS
_FAMILIES = (
    *(attention, composites, copies, elementwise, foreach, gradients, grouped, layers, npu),
    *(quant, random, reductions, resample, scatters, selection),
)
RULES = ALIASING | {key: rule for family in _FAMILIES for key, rule in family.RULES.items()}
_VIEW_OR_COPY = ("reshape", "reshape_as", "flatten", "ravel", "contiguous")


def is_assertion(operator: Any) -> bool:
    name: str = operator._opname
    return name.startswith(("_assert_", "sym_constrain_range"))


def add(rule: UserRule) -> None:
    """A user's rule goes under its operator's full name, and replaces an earlier one of theirs."""
    if key_of(rule.operator) not in (None, rule.operator.name()):
        raise MappingError(f"opgraph maps {rule.operator} itself")
    RULES[rule.operator.name()] = rule


def key_of(operator: Any) -> str | None:
    if operator.name() in RULES:
        return str(operator.name())
    if operator.namespace not in ("aten", "npu"):  # the names of torch_npu's own start with npu_
        return None
    name = operator._opname
    if name.startswith("__i") and operator._schema.is_mutable:
        name = name.replace("__i", "__")
    name = name if name.endswith("__") else name.removesuffix("_")
    keys = f"{name}.{operator._overloadname}", name
    return next((key for key in keys if key in RULES), None)


def has_rule(operator: Any) -> bool:
    return key_of(operator) is not None


def strides_decide_aliasing(node: Any, op: Operation) -> bool:
    """Whether the result is a view for some strides and a copy for others, and that could show."""
    key = key_of(node.target) or node.target._opname
    has_format = op.get("memory_format", torch.preserve_format) is not torch.preserve_format
    if key not in _VIEW_OR_COPY and not (key == "to" and has_format):
        return False
    source = node.all_input_nodes[0]
    while len(source.users) == 1 and isinstance(source.target, torch._ops.OpOverload):
        returns = source.target._schema.returns
        if key_of(source.target) not in ALIASING and not any(item.alias_info for item in returns):
            return False  # nothing else sees the operand
        source = source.all_input_nodes[0]
    return True


def apply(operator: Any, op: Operation, layouts: Layouts) -> Any:
    key = key_of(operator)
    if key is None:
        raise NoApi
    schema = operator._schema.arguments
    rule = RULES[key] if op.keeps_values else torch_npu.RULES.get(key, RULES[key])
    if key in ALIASING:
        result = rule(op)
        if key in views.RESHAPES or key in copies.MAY_ALIAS:
            layouts.note_reshape(op.x, op.fakes[schema[0].name], result)
        return result
    if not operator._schema.is_mutable or isinstance(rule, UserRule):
        return rule(op)
    if key in foreach.RULES or key in npu.RULES:  # these rules do their own writing
        op.target = op.x
        return rule(op)
    targets = [op.arguments.pop(item.name) for item in schema if item.is_out]
    if not targets and not schema[0].is_write:  # its rule writes another argument, such as noise
        return rule(op)
    if not targets:
        op.target = op.x
        targets = [op.x]
    if len(targets) == 1:
        op.destination = targets[0]
    if key in elementwise.RULES:
        op.fake_result = _unwritten_result(key, schema, op)
    return _store(op, rule(op), targets)


def _unwritten_result(key: str, schema: Any, op: Operation) -> Any:
    """What the plain operator returns. Its dtype, not the destination's, is the one computed in."""
    if len({fake.dtype for fake in op.fakes.values() if isinstance(fake, torch.Tensor)}) == 1:
        return op.fake_result
    args = [op.fakes[item.name] for item in schema if not item.kwarg_only]
    keywords = {x.name: op.fakes[x.name] for x in schema if x.kwarg_only and not x.is_out}
    with op.fake_result.fake_mode:
        return getattr(torch.ops.aten, key.partition(".")[0])(*args, **keywords)


def _store(op: Operation, results: Any, targets: list[Traced]) -> Any:
    for target, result in zip(targets, pytree.tree_leaves(results), strict=True):
        if result is not target:
            op.call("InplaceCopy", target, result)
    return targets[0] if len(targets) == 1 else targets
