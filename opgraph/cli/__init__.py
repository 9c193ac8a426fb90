"""The `opgraph` command. Each subcommand is the function `command` in a module of its own."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence

import typer

from opgraph.ir import OpgraphError

COMMANDS = {
    "list": "listing",
    "show": "show",
    "check": "check",
    "run": "run",
    "explore": "explore",
    "export": "export",
    "opt": "opt",
    "record": "record",
    "report": "report",
    "compare": "compare",
    "launches": "launches",
    "profile": "profile",
    "diff": "diff",
    "chips": "chips",
    "doctor": "doctor",
    "verify": "verify",
}


def application(names: Sequence[str]) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def overview() -> None:
        """Inspect, optimize, run and export CANN's aclnn operator calls."""

    for name in names:
        module = importlib.import_module(f"{__name__}.{COMMANDS[name]}")
        # Unknown options pass as arguments, so that `-1` is a number.
        app.command(name, context_settings={"ignore_unknown_options": True})(module.command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    chosen = [word for word in words[:1] if word in COMMANDS]  # importing the rest takes time
    try:
        application(chosen or list(COMMANDS))(words, prog_name="opgraph")
    except (OpgraphError, OSError, MemoryError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
