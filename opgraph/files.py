"""Reading and writing the user's files."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from opgraph.ir import Graph, GraphError, OpgraphError
from opgraph.ir.dtypes import QUANTIZED, as_dtype, bfloat16
from opgraph.ir.graph import Array
from opgraph.ir.limits import MAX_TEXT_BYTES
from opgraph.ir.parser import split_lines

# The .npy format has no name for these dtypes. NumPy saves bfloat16 as two raw bytes. One raw byte
# could be any of the others, so each is saved as a record whose one field has the dtype's name.
_SAVED_AS = {bfloat16: np.dtype("V2"), **{x: np.dtype([(x.name, np.uint8)]) for x in QUANTIZED}}
_READ_AS = {saved: dtype for dtype, saved in _SAVED_AS.items()}
_UNNAMED_BYTES = (
    'it does not say which one-byte dtype it holds; save x.view([(x.dtype.name, "u1")])'
)
# For a part of NumPy's message: the cause in plain words.
_NPY_CAUSES = {
    "Python objects": "it holds pickled objects",
    "Object arrays": "it holds pickled objects",
    "greater than file size": "it is cut short",
    "Failed to read all data": "it is cut short",
    "EOF: ": "it is empty or cut short",
    "multi-line statement": "its header is damaged",
    "'<f1'": _UNNAMED_BYTES,
}


@contextmanager
def replacing(path: str | Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is written whole."""
    target = Path(os.path.realpath(path))
    partial = target.parent / f".{secrets.token_hex(8)}.partial"
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a device or pipe cannot be replaced
            with open(path, "wb") as stream:
                yield stream
            return
        if target.exists() and not os.access(target, os.W_OK):  # renaming would ignore that
            raise PermissionError(errno.EACCES, "it is read-only")
        with open(partial, "xb") as stream:
            if target.exists():
                shutil.copymode(target, partial)
            yield stream
        os.replace(partial, target)
    except OSError as error:
        raise OpgraphError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: str | Path, content: str | bytes) -> None:
    with replacing(path) as stream:
        stream.write(content.encode(errors="replace") if isinstance(content, str) else content)


def write_graph(path: str | Path, graph: Graph) -> None:
    """Refuses a graph whose file could not be read again."""
    text = str(graph)
    try:
        split_lines(text)
    except GraphError as error:
        raise GraphError(f"cannot write {path}: {error}") from None
    write_atomically(path, text)


def read_text(path: str | Path) -> str:
    with open(path, "rb") as stream:
        content = stream.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise OpgraphError(f"{path} is larger than the limit of {MAX_TEXT_BYTES:,} bytes")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise OpgraphError(f"{path}: line {line}: not UTF-8 text; save it as UTF-8") from None


def read_npy(path: str | Path) -> Array:
    try:
        array, end = _open_npy(path)
        if array.dtype == "V1":
            raise ValueError(_UNNAMED_BYTES)
        if os.path.getsize(path) > end:
            raise ValueError("it holds more than one tensor, or was changed as if it were text")
        if array.dtype in _READ_AS:
            return array.view(_READ_AS[array.dtype].numpy)
        as_dtype(array.dtype)  # so that the refusal of strings and the like names the file
        return array
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        cause = next((text for part, text in _NPY_CAUSES.items() if part in str(error)), error)
        raise OpgraphError(f"cannot read {path} as a .npy tensor: {cause}") from None


def _open_npy(path: str | Path) -> tuple[Array, int]:
    """The array and the offset of its end. If it is mapped, asking for its shape reads no data."""
    if os.name == "nt":  # where nothing may replace a file while it is mapped, as --force would
        with open(path, "rb") as stream:
            return np.lib.format.read_array(stream), stream.tell()
    mapped = np.lib.format.open_memmap(path, mode="c")
    return np.asarray(mapped), mapped.offset + mapped.nbytes


def write_npy(stream: BinaryIO, array: Array) -> None:
    saved = _SAVED_AS.get(as_dtype(array.dtype), array.dtype)
    np.save(stream, array.view(saved), allow_pickle=False)
    stream.flush()  # a full disk shows now, before another output replaces its file
