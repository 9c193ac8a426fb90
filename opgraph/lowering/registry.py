"""Declares APIs from annotated functions, and finds them by name."""

from __future__ import annotations

import dataclasses
import importlib
import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from opgraph.ir import dtypes as dt
from opgraph.lowering.errors import NotModelled
from opgraph.lowering.signatures.api import Api
from opgraph.lowering.signatures.c_types import C_TYPES, SCALAR, TENSOR, TENSOR_LIST, CType
from opgraph.lowering.signatures.parameters import REQUIRED, Parameter, Role
from opgraph.spelling import did_you_mean

_DECLARED: dict[str, Api] = {}

# By annotation.
_ROLES = {"InOut": Role.INOUT, "InOuts": Role.INOUT, "Out": Role.OUT, "Outs": Role.OUT}

# One set for every tensor, or sets by parameter: {"self other": REAL, "out": ALL}.
DTypeRules = dt.DTypes | Mapping[str, dt.DTypes]


@dataclass(frozen=True)
class Twin:
    """The in-place form of an API: its first parameter is also its output."""

    target: str = "selfRef"
    dtypes: DTypeRules = field(default_factory=dict)  # where they differ from the API's
    name: str = ""  # if not aclnnInplace...


def api(
    name: str,
    torch: str,
    dtypes: DTypeRules | None = None,
    *,
    defaults: Mapping[str, Any] | None = None,
    choices: Mapping[str, tuple[str, ...]] | None = None,
    rename: Mapping[str, str] | None = None,
    scalars: str = "",
    inplace: Twin | None = None,
    family: str = "",
    summary: str = "",
    **traits: Any,
) -> Callable[[Callable[..., None] | Api], Api]:
    """Declare an API by its lowering, whose annotated parameters are the C signature.

    Nulls, `dtypes` and ranks are checked before the lowering runs. An optional pointer defaults
    to None. `rename` gives C names to a lowering that several APIs share. The family defaults to
    the module's name and the summary to the docstring. `traits` are further fields of `Api`.

    Declarations stack on one lowering. Its `Argument`s are tensors, but for those in `scalars`.
    """

    def declare(lowering: Callable[..., None] | Api) -> Api:
        body = lowering.body if isinstance(lowering, Api) else lowering
        parameters = []
        for declared, annotation in body.__annotations__.items():
            if declared == "return":
                continue
            c_name = (rename or {}).get(declared, declared)
            kind, optional = annotation.removesuffix(" | None"), annotation.endswith(" | None")
            ctype = SCALAR if declared in scalars.split() else C_TYPES[kind]
            role = _ROLES.get(kind, Role.IN)
            default = (defaults or {}).get(c_name, None if optional else REQUIRED)
            accepted = _accepted(dtypes or {}, c_name, ctype)
            names = (choices or {}).get(c_name, ())
            parameters.append(Parameter(c_name, ctype, role, optional, default, accepted, names))
        group = family or body.__module__.rpartition(".")[2]
        about = summary or (body.__doc__ or "").partition("\n")[0]
        made = _register(Api(name, tuple(parameters), body, group, torch, about, **traits))
        if inplace:
            _register(_twin(made, inplace))
        return made

    return declare


def _accepted(rules: DTypeRules, name: str, ctype: CType) -> dt.DTypes | None:
    if isinstance(rules, frozenset):
        return rules if ctype in (TENSOR, TENSOR_LIST) else None
    return next((dtypes for names, dtypes in rules.items() if name in names.split()), None)


def _twin(api: Api, twin: Twin) -> Api:
    first, *others = api.inputs
    (out,) = api.outputs
    fits_both = (first.dtypes or dt.ALL) & (out.dtypes or dt.ALL)
    target = dataclasses.replace(first, name=twin.target, role=Role.INOUT, dtypes=fits_both)
    parameters = tuple(
        dataclasses.replace(item, dtypes=accepted)
        if (accepted := _accepted(twin.dtypes, item.name, item.ctype))
        else item
        for item in (target, *others)
    )
    position = api.parameters.index(out)

    def body(*operands: Any) -> None:
        api.body(*operands[:position], operands[0], *operands[position:])

    return dataclasses.replace(
        api,
        name=twin.name or api.name.replace("aclnn", "aclnnInplace"),
        parameters=parameters,
        body=body,
        torch=f"{api.torch}_",
        summary=f"{api.name} in place.",
        twin_of=api,
    )


def _register(api: Api) -> Api:
    assert api.name not in _DECLARED, f"{api.name} is declared twice"
    _DECLARED[api.name] = api
    all_apis.cache_clear()
    _by_plain_name.cache_clear()
    return api


@cache
def all_apis() -> dict[str, Api]:
    """Every API by its C name. The families load on first use, to keep `import opgraph` quick."""
    package = importlib.import_module("opgraph.lowering.apis")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return dict(sorted(_DECLARED.items()))


def _plain(name: str) -> str:
    return re.sub("^acl(nn)?|getworkspacesize$", "", name.strip().lower().replace("_", ""))


@cache
def _by_plain_name() -> dict[str, Api]:
    return {_plain(name): api for name, api in all_apis().items()}


def find_api(name: str) -> Api:
    """By C or Python name in any case, with or without `aclnn` and `GetWorkspaceSize`."""
    found = all_apis().get(name) or _by_plain_name().get(_plain(str(name)))
    if found:
        return found
    raise NotModelled(f"{name} is not modelled by opgraph{_hint(str(name)[:1000])}")


# What users know an operation as, where neither CANN's name nor ATen's has the word.
OTHER_WORDS = {
    "aclnnAddmm": "linear",
    "aclnnApplyRotaryPosEmb": "rope",
    "aclnnCat": "concat concatenate",
    "aclnnConvolution": "conv conv1d conv2d conv3d",
    "aclnnFlashAttentionScore": "sdpa",
    "aclnnGtTensor": "greater",
    "aclnnLtTensor": "less",
    "aclnnPermute": "transpose",
}


def _hint(name: str) -> str:
    wanted = re.sub(
        r"(?i)^acl(nn)?|_?get_?workspace_?size$", "", re.split(r"[.:]", name.strip())[-1]
    )
    apis = [api for api in all_apis().values() if not api.twin_of or "inpl" in wanted.lower()]
    aliases = [(api.torch.rpartition(".")[2], api.name) for api in apis]
    aliases += [(word, api) for api, words in OTHER_WORDS.items() for word in words.split()]
    return did_you_mean(wanted, [api.name for api in apis], aliases)
