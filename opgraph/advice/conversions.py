"""Advice on single casts and copies: drop them, share them, or make them ahead of time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opgraph.advice.edits import Advice, Model, converted, is_exact, place_of
from opgraph.ascend import Kernel, Reason
from opgraph.ascend.program.canonical import Form, canonical_forms, is_pointwise
from opgraph.ascend.program.rewrites import has_new_outputs, source_of, store_directly
from opgraph.ascend.storage import parent
from opgraph.ir import DType, Input, Kind, Node, Value
from opgraph.ir.dtypes import bool_
from opgraph.l0.core.views import Window
from opgraph.passes.analysis.patterns import beneath_views, views_of


class Conversion(NamedTuple):
    """A kernel that casts an argument of a call or makes it contiguous."""

    kernel: Kernel
    call: Node
    value: Value
    dtype: DType  # what the argument becomes

    @property
    def is_cast(self) -> bool:
        return self.dtype is not self.value.dtype

    @property
    def is_explicit(self) -> bool:
        """Whether the conversion is the whole call, as for `.to()` or `.contiguous()`."""
        return _new_copy_of(self.call) is self.value and self.call.result.dtype is self.dtype

    def reading(self, ready: Value) -> Sequence[Value]:
        """The call's results, if it is given its argument already converted."""
        operands = [ready if x is self.value else x for x in self.call.operands]
        return [ready] if self.is_explicit else self.call.with_operands(operands).results


def sites(model: Model, call: Node) -> Iterator[Conversion]:
    for kernel in model.launch(call).kernels:
        if kernel.value is None:
            continue
        if kernel.reason is Reason.INPUT_LAYOUT:
            yield Conversion(kernel, call, kernel.value, kernel.value.dtype)
        elif kernel.op == "Cast" and kernel.reason is not Reason.OUTPUT_DTYPE:
            yield Conversion(kernel, call, kernel.value, kernel.outputs[0].dtype)


def needless_expand(model: Model, site: Conversion) -> Advice | None:
    x, call = site.value, site.call
    if site.is_cast or x.op is Input or 0 not in x.spec.strides or not is_pointwise(call):
        return None
    if len({operand.dtype for operand in call.operands} - {bool_}) > 1:
        return None  # without its expand, a 0-d tensor would count less in PyTorch's promotion
    shape = [size if stride else 1 for size, stride in zip(x.shape, x.spec.strides, strict=True)]
    small = Window.of(shape, range(x.ndim), x.ndim)(x)
    text = f"drop the expand for this use: {call.attrs['api']} broadcasts by itself"
    results = site.reading(small)
    trial = model.edit({call: results})
    # The call broadcasts `small` to the elements of x, so only its arithmetic is left to compare.
    old = canonical_forms(call.results, {call: call.operands}, model.chip)
    new = canonical_forms(results, trial.added, model.chip)
    exact = list(map(_without_views, old)) == list(map(_without_views, new))
    return Advice("needless_expand", call, text, trial, exact)


def _without_views(form: object) -> object:
    if not isinstance(form, Form):
        return form
    if form.op and form.op.kind is Kind.VIEW:
        return _without_views(form.operands[0])
    if isinstance(form.detail, Value):
        return beneath_views(form.detail, limit=None)[0]
    return form._replace(operands=tuple(map(_without_views, form.operands)))


def repeated(model: Model, site: Conversion) -> Advice | None:
    first: Conversion = model.memo.setdefault((site.value, site.dtype), site)
    if first.call is site.call or not all(_can_move(model, x) for x in (first, site)):
        return None
    shared = first.call.result if first.is_explicit else converted(site.value, site.dtype)
    readers = [site] if first.is_explicit else [first, site]
    conversion = f".to(torch.{site.dtype})" if site.is_cast else ".contiguous()"
    text = f"{_line_of(first.call, site.call)} does the same; call {conversion} once and reuse it"
    trial = model.edit({x.call: x.reading(shared) for x in readers})
    exact = is_exact(trial, [first.call] if first.is_explicit else [])
    return Advice("repeated", site.call, text, trial, exact)


def converted_weight(model: Model, site: Conversion) -> Advice | None:
    if not model.is_whole_weight(site.value) or not _can_move(model, site):
        return None
    if model.backward and not site.is_cast:
        return None  # the weight may be trained: a copy, unlike a cast, leaves no backward call
    form = str(site.dtype) if site.is_cast else "contiguous"
    text = f"keep a {form} copy of this weight in a buffer, and renew it if the weight changes"
    return _prepared("converted_weight", model, site, text)


def strided_argument(model: Model, site: Conversion) -> Advice | None:
    root = model.roots[site.value]
    if site.is_cast or site.kernel.view or root.op is not Input:
        return None
    text = f"have the caller make `{root.node.attrs['name']}` contiguous where it is produced"
    return _prepared("strided_argument", model, site, text)


def mixed_operands(model: Model, site: Conversion) -> Advice | None:
    """Cast the other operands to this one's dtype. That is free only for the model's inputs."""
    dtype, call = site.value.dtype, site.call
    if not (site.is_cast and dtype.is_float) or _is_copy(call):
        return None
    others = {x: converted(x, dtype) for x in call.operands if x.dtype is site.dtype}
    if not others or not has_new_outputs(call):
        return None
    prepared = [new for old, new in others.items() if model.roots[old].op is Input]
    results = call.with_operands([others.get(x, x) for x in call.operands]).results
    text = f"give every operand the dtype {dtype}"
    return Advice("mixed_operands", call, text, model.edit({call: results}, prepared))


def needless_cast(model: Model, call: Node) -> Advice | None:
    source, dtype = _new_copy_of(call), call.result.dtype
    if source is None or source.dtype is dtype or not (source.dtype.is_float and dtype.is_float):
        return None
    trial = model.edit({call: [source]})
    readers = [node for node in trial.replaced if node is not call and node.op is call.op]
    if all(_is_copy(reader) and reader.result.dtype is source.dtype for reader in readers):
        text = f"drop the round trip through {dtype}"
        return Advice("round_trip", call, text, trial, is_exact(trial))
    if is_exact(trial):
        text = f"drop the cast: what reads it takes {source.dtype} as well"
        return Advice("needless_cast", call, text, trial, exact=True)
    is_widened = source.dtype.itemsize >= dtype.itemsize
    if is_widened and any(trial.new[x.result].dtype is not x.result.dtype for x in readers):
        # A later `.to(query.dtype)` would follow the wider dtype, and the graph does not show that.
        return None
    return Advice("one_dtype", call, f"stay in {source.dtype}", trial)


def needless_copy(model: Model, call: Node) -> Advice | None:
    source = _new_copy_of(call)
    if source is None or source.dtype is not call.result.dtype:
        return None
    trial = model.edit({call: [source]})
    if not model.outputs.isdisjoint(views_of(model.program, call.result)):
        return None  # the caller would get the source itself
    if is_exact(trial):
        return Advice("needless_copy", call, "drop the copy", trial, exact=True)
    text = "drop .contiguous(): a product takes a transposed factor as it lies"
    return Advice("transposed_factor", call, f"{text}; only the order of sums may change", trial)


def copied_temporary(model: Model, call: Node) -> Advice | None:
    source = _new_copy_of(call)
    if source is None or source.dtype is not call.result.dtype:
        return None
    trial = store_directly(model, call)
    text = "drop the copy, or use the operator's in-place form"
    return Advice("copied_temporary", call, text, trial, is_exact(trial))


def _is_copy(node: Node) -> bool:
    return source_of(node) is not None


def _new_copy_of(call: Node) -> Value | None:
    return source_of(call) if _is_copy(call) and has_new_outputs(call) else None


def _prepared(kind: str, model: Model, site: Conversion, text: str) -> Advice:
    ready = converted(site.value, site.dtype)
    trial = model.edit({site.call: site.reading(ready)}, [ready])
    return Advice(kind, site.call, text, trial, is_exact(trial))


def _can_move(model: Model, site: Conversion) -> bool:
    """Whether the model could make this conversion elsewhere, and pass the result in."""
    if _is_copy(site.call):
        return model.is_intact(site.call.result)
    if site.is_cast and _is_internal_cast(site):
        return False
    return all(parent(result) is not site.value for result in site.call.results)


def _is_internal_cast(site: Conversion) -> bool:
    """Whether the cast is internal: passing its result in would change the output's dtype."""
    dtypes = {result.dtype for result in site.call.results}
    is_promoted = site.dtype in {x.dtype for x in site.call.operands}
    return dtypes != {site.dtype} and not (dtypes == {bool_} and is_promoted)


def _line_of(call: Node, seen_from: Node) -> str:
    place = place_of(call)
    return f"line {place.line}" if place.file == place_of(seen_from).file else str(place)


# Between rules that save as much, the earlier is preferred.
KERNEL_RULES = (needless_expand, repeated, converted_weight, strided_argument, mixed_operands)
COPY_RULES = (needless_copy, copied_temporary)
