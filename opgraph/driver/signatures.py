"""An API's Python signature, for help(), editors and the reference."""

from __future__ import annotations

import inspect

from opgraph.lowering.signatures import c_types
from opgraph.lowering.signatures.api import Api
from opgraph.lowering.signatures.parameters import REQUIRED, Parameter


class _Code(str):
    """An annotation that prints without quotes."""

    __repr__ = str.__str__


def annotation(parameter: Parameter) -> str:
    text = "int | str | None" if parameter.choices else parameter.ctype.hint
    return f"{text} | None" if parameter.optional else text


def python_signature(api: Api) -> inspect.Signature:
    parameters = []
    has_default = False
    for item in api.inputs:
        has_default |= item.default is not REQUIRED
        # Python wants a default here; `...` marks an input that is required all the same.
        missing = _Code("...") if has_default else inspect.Parameter.empty
        parameters.append(
            inspect.Parameter(
                item.python_name,
                inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=missing if item.default is REQUIRED else item.default,
                annotation=_Code(annotation(item)),
            )
        )
    single = len(api.outputs) == 1 and api.outputs[0].ctype is c_types.TENSOR
    keywords: list[tuple[str, None, str]] = [("backend", None, "str | None")]
    if api.outputs:
        keywords.insert(0, ("out", None, "Tensor | None" if single else "Outputs"))
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=x, annotation=_Code(text))
        for name, x, text in keywords
    ]
    returned = "Array" if single or not api.outputs else "tuple[Array, ...]"
    return inspect.Signature(parameters, return_annotation=_Code(returned))
