"""A call's arguments as they are typed on the command line."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from opgraph.file_kinds import TENSOR, kind_of, require_kind
from opgraph.files import read_npy
from opgraph.ir import OpgraphError, TensorSpec
from opgraph.ir.calls import ALLOCATE, TypedNumber
from opgraph.ir.dims import as_dim
from opgraph.ir.dtypes import as_dtype
from opgraph.ir.graph import Array
from opgraph.ir.spec import parse_spec, refuse_thousands_separators
from opgraph.lowering.signatures import c_types
from opgraph.lowering.signatures.api import Api, WrongArguments
from opgraph.lowering.signatures.parameters import Parameter, Role

_WORDS = {"null": None, "none": None, "true": True, "false": False}


def split(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The words given by position, and those given by name."""
    positional, named = [], {}
    for word in _rejoined(words):
        found = re.fullmatch(r"\s*(\w+)\s*=(.*)", word, re.DOTALL)
        if not found or os.path.isfile(word):
            positional.append(word)
        elif found[1] in named:
            raise WrongArguments(f"{found[1]} is given twice")
        else:
            named[found[1]] = found[2]
    return positional, named


def _rejoined(words: Sequence[str]) -> Iterator[str]:
    """A shell splits an unquoted float16[2, 3] at the space."""
    pending = ""
    for word in words:
        pending += word
        if pending.count("[") <= pending.count("]") or os.path.isfile(pending.rpartition("=")[2]):
            yield pending
            pending = ""
        else:
            pending += " "
    if pending:
        raise WrongArguments(f"{pending.strip()} lacks its closing bracket")


def names_a_file(word: str) -> bool:
    return word.strip().lower().endswith(".npy") or ("[" not in word and os.path.isfile(word))


def read_tensor(word: str) -> Array | TensorSpec:
    if names_a_file(word) or os.path.isdir(word):
        require_kind(word, "a tensor", TENSOR)
        return read_npy(word)
    if kind_of(word):  # by its suffix
        raise OpgraphError(f"{word} is no tensor; a file to write follows -o")
    return parse_spec(word)


def read_plain(word: str) -> Any:
    """null, a truth value, a number, a typed scalar or a list of integers; otherwise text."""
    text = word.strip().lower()
    if text in _WORDS:
        return _WORDS[text]
    for number in int, float, complex:
        with suppress(ValueError):
            return number(text)
    if typed := re.fullmatch(r"([\w.]+)\s*:(.+)", text):
        dtype, value = as_dtype(typed[1]), read_plain(typed[2])
        if isinstance(value, int | float | complex):
            held = dtype.convert(value)
            if (value.imag and not dtype.is_complex) or (held != value and not dtype.precision):
                raise OpgraphError(f"{typed[2].strip()} does not fit {dtype}")
            return TypedNumber(held, dtype)
    elif "," in text or text.startswith(("[", "(")):
        refuse_thousands_separators(text)
        return list(map(as_dim, _members(word)))
    return word


def _members(word: str) -> list[str]:
    return [member for member in word.strip().strip("[]()").split(",") if member.strip()]


def _read(parameter: Parameter, word: str) -> Any:
    text = word.strip().lower()
    if text in parameter.choices or parameter.ctype in (c_types.TEXT, c_types.KEYWORD):
        return word
    if text in ("null", "none"):
        return None
    if parameter.ctype.member and parameter.ctype is not c_types.INT_ARRAY:  # no sizes in these
        return list(map(read_plain, _members(word)))
    if not parameter.is_tensor:
        return read_plain(word)
    if parameter.ctype is c_types.TENSOR_LIST:
        return [read_tensor(member) for member in re.split(r"\+(?![^\[{]*[\]}])", word)]
    if parameter.role is Role.OUT and names_a_file(word):
        return Path(word)  # where `run` saves the output
    return read_tensor(word)


def read_call(api: Api, words: Sequence[str]) -> tuple[tuple[Any, ...], dict[str, Path]]:
    """The arguments in C order, and the files that were named for outputs, which are allocated."""
    positional, named = split(words)
    parameters = api.parameters if len(positional) > len(api.inputs) else api.inputs
    if len(positional) > len(parameters):
        raise WrongArguments(f"{len(positional)} arguments are too many for {api.signature}")
    given = dict(zip(parameters, positional, strict=False)).items()
    keywords = {item.name: _read(item, word) for item, word in given}
    for keyword, word in named.items():
        parameter = api.parameter(keyword)
        if parameter.name in keywords:
            raise WrongArguments(f"{api.signature} got {parameter.name} twice")
        keywords[parameter.name] = _read(parameter, word)
    files = {name: value for name, value in keywords.items() if isinstance(value, Path)}
    keywords |= dict.fromkeys(files, ALLOCATE)
    arranged = zip(api.parameters, api.arrange((), keywords), strict=True)
    return tuple([keywords.get(item.name, arg) for item, arg in arranged]), files  # keeps null outs
