"""The help pages: plain text, as wide as the terminal."""

from __future__ import annotations

import inspect
import shutil
import textwrap
from collections.abc import Sequence
from typing import Any

from opgraph.cli.commands import COMMANDS, JOBS

_WIDEST = 100
_TERM_WIDTH = 22  # a longer term has its description on the next line
_ABOUT = (
    "See what CANN's aclnn calls compute, and which kernels an Ascend chip would launch for them."
    " No NPU is needed: launches and times come from a model."
)


def overview() -> str:
    lines = ["Usage: opgraph COMMAND [ARGUMENTS...] [OPTIONS]", "", *_wrapped(_ABOUT)]
    width = max(map(len, COMMANDS))
    for job, commands in JOBS.items():
        lines += ["", f"{job}:"]
        for name, command in commands.items():
            lines += [
                *_row(name, command.summary, width),
                f"{'':{width + 4}}$ {_examples(name)[0]}",
            ]
    closing = "`opgraph help COMMAND` gives its options and examples; --version gives the version."
    return "\n".join([*lines, "", *_wrapped(closing)])


def page(name: str, command: Any) -> str:
    """One command's help. `command` is Typer's."""
    lines = _wrapped(_usage(name, command), later="    ")
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        lines += ["", *_wrapped(paragraph)]
    lines += ["", "Examples:", *(f"  $ {example}" for example in _examples(name))]
    if rows := [(x.name.upper(), _description(x)) for x in _arguments(command)]:
        lines += _section("Arguments", rows)
    rows = [(_term(x), _description(x)) for x in options(command)]
    return "\n".join([*lines, *_section("Options", [*rows, ("-h, --help", "Show this help.")])])


def reminder(name: str, command: Any) -> str:
    """What follows a mistake in a command's words."""
    return f"{_usage(name, command)}\nFor example: {_examples(name)[0]}\nMore: opgraph help {name}"


def options(command: Any) -> list[Any]:
    return [x for x in command.params if x.param_type_name == "option"]


def _arguments(command: Any) -> list[Any]:
    return [x for x in command.params if x.param_type_name == "argument"]


def _usage(name: str, command: Any) -> str:
    words = ["Usage: opgraph", name]
    for argument in _arguments(command):
        word = argument.name.upper() + "..." * (argument.nargs != 1)
        words.append(word if argument.required else f"[{word}]")
    required = [f"{min(x.opts, key=len)} {_value(x)}" for x in options(command) if x.required]
    return " ".join([*words, *required, "[OPTIONS]"])


def _examples(name: str) -> list[str]:
    return [f"opgraph {name} {example}".rstrip() for example in COMMANDS[name].examples]


def _term(option: Any) -> str:
    # Of a pair such as --source and --no-source, only the one that changes something.
    spellings = option.secondary_opts if option.is_flag and option.default else option.opts
    names = ", ".join(sorted(spellings, key=len))
    return names if option.is_flag else f"{names} {_value(option)}"


def _value(option: Any) -> str:
    return str(option.metavar or option.name.upper())


def _description(parameter: Any) -> str:
    default = parameter.default
    is_shown = default not in (None, "") and not isinstance(default, bool)
    return f"{parameter.help} Default: {default}." if is_shown else str(parameter.help)


def _section(title: str, rows: Sequence[tuple[str, str]]) -> list[str]:
    width = max(len(term) for term, _ in rows if len(term) <= _TERM_WIDTH)
    return ["", f"{title}:", *(line for row in rows for line in _row(*row, width))]


def _row(term: str, description: str, term_width: int) -> list[str]:
    indent = " " * (term_width + 4)
    if len(term) > term_width:
        return [f"  {term}", *_wrapped(description, indent, indent)]
    return _wrapped(description, f"  {term}".ljust(len(indent)), indent)


def _wrapped(text: str, first: str = "", later: str = "") -> list[str]:
    """A word is never split, so that a spec or an option can be copied."""
    return textwrap.wrap(
        text,
        min(shutil.get_terminal_size((_WIDEST, 24)).columns, _WIDEST),
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )
