"""Runs the `opgraph` command in this process."""

import contextlib
import io
import os
import shlex
from typing import NamedTuple

from opgraph.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def opgraph(line):
    out, err, code = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main(shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line))
        except SystemExit as exit:
            code = exit.code or 0
    return Outcome(code, out.getvalue(), err.getvalue())
