"""Which aclnn calls and views stand for each ATen operator.

A table's key is an operator's name, or its name and overload where the overloads differ in
meaning. In-place and `out=` forms follow from the plain one.
"""

from __future__ import annotations

from typing import Any

from torch.utils import _pytree as pytree

from opgraph.lowering.traced import Traced
from opgraph.pytorch.layouts import Layouts
from opgraph.pytorch.operation import NoApi, Operation, Rule
from opgraph.pytorch.rules import copies, elementwise, layers, reductions, views
from opgraph.pytorch.tensors import spec_of

ALIASING: dict[str, Rule] = views.RULES | copies.MAY_ALIAS
FRESH: dict[str, Rule] = copies.RULES | elementwise.RULES | reductions.RULES | layers.RULES
RULES = ALIASING | FRESH


def is_assertion(operator: Any) -> bool:
    name: str = operator._opname
    return name.startswith(("_assert_", "sym_constrain_range"))


def _key(operator: Any) -> str | None:
    if operator.namespace != "aten":
        return None
    name = operator._opname
    if name.startswith("__i") and operator._schema.is_mutable:
        name = name.replace("__i", "__")
    name = name if name.endswith("__") else name.removesuffix("_")
    keys = f"{name}.{operator._overloadname}", name
    return next((key for key in keys if key in RULES), None)


def has_rule(operator: Any) -> bool:
    return _key(operator) is not None


def apply(operator: Any, op: Operation, layouts: Layouts) -> Any:
    key = _key(operator)
    if key is None:
        raise NoApi
    schema = operator._schema.arguments
    if key == "as_strided":
        layouts.require_torch_strides()
    if key in ALIASING:
        result = ALIASING[key](op)
        if key in views.RESHAPES or key in copies.MAY_ALIAS:
            layouts.note_reshape(op.x, op.fakes[schema[0].name], result)
        is_fresh = key in copies.MAY_ALIAS and result.handle.root is not op.x.handle.root
        return layouts.place(result, op.fake_result) if is_fresh else result
    outs = [op.arguments.pop(item.name) for item in schema if item.is_out]
    if outs:
        return _store(op, FRESH[key](op), outs)
    if schema and schema[0].is_write:
        op.target = op.x
        return _store(op, FRESH[key](op), [op.x])
    result = FRESH[key](op)
    if isinstance(result, Traced):
        return _placed(layouts, result, op.fake_result)
    return [_placed(layouts, *pair) for pair in zip(result, op.fake_result, strict=True)]


def _placed(layouts: Layouts, result: Traced, fake: Any) -> Traced:
    return layouts.place(result, fake) if result.shape == spec_of(fake).shape else result


def _store(op: Operation, results: Any, targets: list[Traced]) -> Any:
    for target, result in zip(targets, pytree.tree_leaves(results), strict=True):
        if result is not target:
            op.call("InplaceCopy", target, result)
    return targets[0] if len(targets) == 1 else targets
