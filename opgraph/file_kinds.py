"""Tells what kind of file a user gave, so that a wrong one is named with what takes it."""

from __future__ import annotations

import itertools
import os
import re
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

from opgraph.ir import OpgraphError

_HEAD_BYTES = 4096
_FOLDERS_SEARCHED = 500  # for a profile; the folder given may be a whole disk
_FIRST_ENTRY = rb"PK\x03\x04[\s\S]{26}"  # in a zip archive, its name follows
_TEXT = rb"(\xef\xbb\xbf)?\s*"


class Kind(NamedTuple):
    description: str
    advice: str  # {} stands for the path
    signature: bytes = b""  # a pattern that its first bytes match
    suffixes: tuple[str, ...] = ()  # for a kind that not every file's first bytes give away
    needed_suffix: str = ""  # without which a command does not take it


_FROM_PYTORCH = (
    "load it in a script that calls the model, and use: opgraph record script.py -o model.opgraph"
)
EMPTY = Kind("empty", "whatever wrote it may have failed", rb"\s*\Z")
LFS_POINTER = Kind(
    "a Git LFS pointer", "fetch the file itself with `git lfs pull`", rb"version https://git-lfs"
)
TENSOR = Kind(
    "a NumPy tensor",
    "give it as an argument of a call or program, as in: opgraph run aclnnCast {} float32",
    rb"\x93NUMPY",
)
TENSORS = Kind(
    "a .npz archive of NumPy tensors",
    "save each with numpy.save, and give the .npy files as arguments",
    _FIRST_ENTRY + rb"[^/\0]*\.npy",
)
PT2 = Kind(
    "a program from torch.export",
    "use: opgraph report {}",
    _FIRST_ENTRY + rb"[^/\0]*/(data/(weights|constants|sample_inputs)/|models/|archive_format)",
    needed_suffix=".pt2",
)
CHECKPOINT = Kind(
    "a PyTorch checkpoint, not an exported program",
    _FROM_PYTORCH,
    _FIRST_ENTRY + rb"[^/\0]*/(data\.pkl|data/\d)|\x80\x02\x8a\x0a\x6c\xfc\x9c",
)
WEIGHTS = Kind("a file of weights, with no program", _FROM_PYTORCH, rb'[\s\S]{4}\0{4}\{"|GGUF')
OFFLINE_MODEL = Kind(
    "an offline model that ATC compiled",
    "give the .onnx file that it was made from",
    rb"IMOD",
    (".om",),
)
DATABASE = Kind(
    "a database",
    "if it is the profiler's, export the profile as text and give the kernel_details.csv",
    rb"SQLite format 3",
)
ARCHIVE = Kind(
    "a workbook or a compressed archive",
    "save it as CSV, or unpack it",
    rb"\x1f\x8b|" + _FIRST_ENTRY + rb"(\[Content_Types|_rels/|docProps/|xl/)",
    (".zip", ".xlsx", ".tar"),
)
PAGE = Kind("a web page", "open it in a browser", _TEXT + rb"(?i:<!doctype html|<html)")
SCRIPT = Kind(
    "a Python file",
    "name a function in it, as in FILE.py:FUNCTION, or if it runs a PyTorch model, use:"
    " opgraph record {} -o model.opgraph",
    suffixes=(".py",),
)
NOTEBOOK = Kind("a notebook", "save its code as a Python file", suffixes=(".ipynb",))
ONNX = Kind(
    "an ONNX model",
    "use: opgraph report {}",
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]",  # the IR version, then a later field
    needed_suffix=".onnx",
)
GRAPH = Kind(
    "a graph file", "use: opgraph report {}", _TEXT + rb"(#.*\n\s*)*+(version = \d|\w+ = Input\()"
)
REPORT = Kind(
    "the JSON output of an opgraph command",
    "no command reads it; give the program or the profile that it describes",
    _TEXT + rb'\{\s*"(written|totals|findings|pipelines|old)":\s*[\[{]',
)
PROFILE = Kind(
    "a profile",
    "use: opgraph profile {}",
    _TEXT + rb'[\[{][\s\S]*"(traceEvents|ph)"\s*:|[^\0]*Start Time\(us\).{0,30}Duration\(us\)',
)
# The profiles' reader says best what these lack.
DATA = Kind(
    "a table or JSON data",
    "a profile is a kernel_details.csv, op_summary_*.csv or trace_view.json",
    suffixes=(".csv", ".tsv", ".json"),
)
_FILES = (  # the first that fits
    *(EMPTY, LFS_POINTER, TENSOR, TENSORS, PT2, CHECKPOINT, WEIGHTS, OFFLINE_MODEL, DATABASE),
    *(ARCHIVE, PAGE, SCRIPT, NOTEBOOK, ONNX, GRAPH, REPORT, PROFILE, DATA),
)

PROFILE_FOLDER = Kind("a folder with a profile", PROFILE.advice)
MODEL_FOLDER = Kind("a folder with a model's weights", _FROM_PYTORCH)
FOLDER = Kind("a folder", "name a file in it")
_FOLDERS = {
    PROFILE_FOLDER: r"(kernel_details|op_summary).*\.csv|trace_view.*\.json",
    MODEL_FOLDER: r".*\.safetensors|pytorch_model.*\.bin",
}


def kind_of(path: str | Path) -> Kind | None:
    """None if it is of no known kind, or missing, or a pipe, which can be read only once."""
    if os.path.isdir(path):
        walked = itertools.islice(os.walk(path), _FOLDERS_SEARCHED)
        names = [name for _, _, files in walked for name in files]
        found = (x for x, held in _FOLDERS.items() if any(map(re.compile(held).fullmatch, names)))
        return next(found, FOLDER)
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    with open(path, "rb") as stream:
        head = stream.read(_HEAD_BYTES)
    for kind in _FILES:
        if kind is EMPTY and len(head) == _HEAD_BYTES:
            continue
        if kind.signature and re.match(kind.signature, head):
            return kind
        if Path(path).suffix.lower() in kind.suffixes:
            return kind
    return None


def require_kind(
    path: str | Path, wanted: str, *kinds: Kind, error: type[OpgraphError] = OpgraphError
) -> None:
    """Refuse a file that is known to be of none of the `kinds`. Its reader judges any other."""
    kind = kind_of(path)
    if kind and not (kind in kinds and _is_well_named(path, kind)):
        raise error(("" if kind in kinds else f"expected {wanted}, but ") + _explain(path, kind))


def explain_file(path: str | Path) -> str:
    """What the file is and what to do with it, or nothing if that is not known."""
    return _explain(path, kind) if (kind := kind_of(path)) else ""


def _explain(path: str | Path, kind: Kind) -> str:
    if not _is_well_named(path, kind):
        return f"{path} is {kind.description}; give it a name that ends in {kind.needed_suffix}"
    quoted = subprocess.list2cmdline([path]) if os.name == "nt" else shlex.quote(str(path))
    return f"{path} is {kind.description}; {kind.advice.format(quoted)}"


def _is_well_named(path: str | Path, kind: Kind) -> bool:
    return str(path).lower().endswith(kind.needed_suffix)
