"""Reading and writing the user's files."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from opgraph.ir import OpgraphError
from opgraph.ir.dtypes import bfloat16
from opgraph.ir.graph import Array
from opgraph.ir.limits import MAX_TEXT_BYTES


@contextmanager
def replacing(path: str | Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is written whole."""
    if Path(path).exists() and not Path(path).is_file():  # a device or pipe cannot be replaced
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "xb") as stream:
            yield stream
        if target.exists():
            shutil.copymode(target, partial)
        os.replace(partial, target)
    except OSError as error:
        raise OpgraphError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with suppress(FileNotFoundError, NotADirectoryError):
            partial.unlink()


def write_atomically(path: str | Path, content: str | bytes) -> None:
    with replacing(path) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


def read_text(path: str | Path) -> str:
    with open(path, "rb") as stream:
        content = stream.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise OpgraphError(f"{path} is larger than the limit of {MAX_TEXT_BYTES} bytes")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise OpgraphError(f"{path}: line {line}: not UTF-8 text; save it as UTF-8") from None


def read_npy(path: str | Path) -> Array:
    """Mapped copy-on-write, so that asking only for its shape reads no data."""
    try:
        array = np.asarray(np.lib.format.open_memmap(path, mode="c"))
    except (ValueError, OverflowError) as error:
        cause = "it holds pickled objects" if "Python objects" in str(error) else error
        raise OpgraphError(f"cannot read {path} as a .npy tensor: {cause}") from None
    # The format has no name for bfloat16: NumPy saves it as two raw bytes.
    return array.view(bfloat16.numpy) if array.dtype == "V2" else array
