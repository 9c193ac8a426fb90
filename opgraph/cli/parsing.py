"""Finds the command that the words name, and runs it or shows its help.

Each import waits until it is needed, so that the overview and the version come at once.
"""

from __future__ import annotations

import importlib
import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from opgraph.cli import help_pages
from opgraph.cli.commands import COMMANDS
from opgraph.spelling import did_you_mean

_HELP = {"-h", "--help"}
_VERSION = {"-V", "--version", "version"}
_OPTION = r"--.+|-(?!inf|nan)[a-zA-Z][a-zA-Z-]*"  # and not a negative number


class UsageError(Exception):
    """The words do not make a command."""


def run(words: list[str]) -> int:
    """Gives the exit code."""
    asked = list(itertools.dropwhile(lambda word: word in {"help", *_HELP}, words))
    if not asked:
        print(help_pages.overview())
    elif asked[0] in _VERSION:
        from importlib.metadata import version

        print(f"opgraph {version('opgraph')}")
    elif asked[0] not in COMMANDS:
        raise UsageError(f"{_not_a_command(asked[0])}\nThe commands: opgraph help")
    elif asked != words or _HELP.intersection(_own(asked)):
        print(help_pages.page(asked[0], _load(asked[0])))
    else:
        return _invoke(asked[0], asked[1:])
    return 0


def _own(words: Sequence[str]) -> list[str]:
    return list(itertools.takewhile(lambda word: word != "--", words))


def _load(name: str) -> Any:
    import typer

    module = importlib.import_module(f"opgraph.cli.{COMMANDS[name].module}")
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    # Unknown options pass as arguments, so that `-1` is a number.
    settings = {"ignore_unknown_options": True}
    app.command(name, context_settings=settings, add_help_option=False)(module.command)
    return typer.main.get_command(app)


def _invoke(name: str, words: list[str]) -> int:
    import typer

    command = _load(name)
    known = [x for item in help_pages.options(command) for x in item.opts + item.secondary_opts]
    given = [word.partition("=")[0] for word in _own(words)]
    unknown = [word for word in given if re.fullmatch(_OPTION, word) and word not in known]
    try:
        if unknown and not COMMANDS[name].passes_options_on:
            hint = did_you_mean(unknown[0], known) or _expected(known, command)
            raise typer.TyperException(f"no such option: {unknown[0]}{hint}")
        with command.make_context(f"opgraph {name}", words) as context:
            command.invoke(context)
    except typer.Exit as ending:
        return ending.exit_code
    except typer.TyperException as error:
        reminder = help_pages.reminder(name, command)
        cause = error.format_message().replace(": Value error, ", ": ")  # pydantic's preamble
        raise UsageError(f"{cause}\n{reminder}") from None
    return 0


def _expected(known: list[str], command: Any) -> str:
    choices = [x for x in known if x.startswith("--")]
    if any(x.name == "arguments" for x in command.params):
        choices.append("an argument as NAME=VALUE")
    return f"; expected {', '.join(choices)}" if choices else ""


def _not_a_command(word: str) -> str:
    """The user may have misspelt the command, or left it out."""
    from opgraph.file_kinds import explain_file
    from opgraph.ir import OpgraphError
    from opgraph.lowering.registry import find_api

    aliases = [(x, name) for name, command in COMMANDS.items() for x in command.other_words.split()]
    hint = did_you_mean(word, [*COMMANDS, "help", "--version"], aliases)
    if word.startswith("-"):
        return f"expected a command before {word}{hint}"
    if explanation := explain_file(word):
        return f"expected a command first. {explanation}"
    with suppress(OpgraphError):
        hint = hint or f"; to see that API, use: opgraph show {find_api(word).name}"
    return f"{word!r} is not a command{hint}"
