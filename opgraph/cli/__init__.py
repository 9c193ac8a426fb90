"""The `opgraph` command. `commands.py` lists the subcommands."""

from __future__ import annotations

import errno
import gc
import io
import os
import sys
from collections.abc import Sequence

# As a shell reports a program that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141
# At its default of 700, the collector walks a large graph again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main(arguments: Sequence[str] | None = None) -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            # Windows gives pipes and files a code page, which lacks most characters.
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        code = _run(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = _INTERRUPTED
    except OSError as error:
        if not _is_closed_pipe(error):
            raise
        # Python would flush again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = _PIPE_CLOSED
    sys.exit(code)


def _run(words: list[str]) -> int:
    from opgraph.cli import parsing  # here, so that Ctrl-C during the imports is quiet too

    try:
        return parsing.run(words)
    except parsing.UsageError as error:
        return _fail(error, 2)
    except OSError as error:
        if _is_closed_pipe(error):
            raise
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
    except MemoryError as error:
        return _fail(str(error) or "out of memory")
    except Exception as error:
        from opgraph.ir import OpgraphError  # which imports NumPy, and help need not wait for that

        if not isinstance(error, OpgraphError):
            raise
        return _fail(error)


def _is_closed_pipe(error: OSError) -> bool:
    """As under `| head`. Windows calls that an invalid argument."""
    is_on_windows = os.name == "nt" and error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or is_on_windows


def _fail(cause: object, code: int = 1) -> int:
    print(f"error: {cause}", file=sys.stderr)
    return code
