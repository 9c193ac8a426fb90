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
from opgraph.spelling import did_you_mean

_HEAD_BYTES = 4096
_MOST_SEARCHED = 500  # of the entries of a folder, which may be a whole disk
_ZIP = b"PK\x03\x04"
_MEMBER = _ZIP + rb"(?s:.*)"
_TEXT = rb"(\xef\xbb\xbf)?\s*+"


class Kind(NamedTuple):
    description: str
    advice: str  # {0} stands for the path
    signature: bytes = b""  # a pattern that `_head` matches
    suffixes: tuple[str, ...] = ()  # for a file that has no known signature


_RECORD = "call the model in a script, and use: opgraph record script.py -o model.opgraph"
EMPTY = Kind("empty", "whatever wrote it may have failed", rb"\Z")
LFS_POINTER = Kind(
    "a Git LFS pointer", "fetch the file itself with `git lfs pull`", rb"version https://git-lfs"
)
TENSOR = Kind(
    "a NumPy tensor",
    "it is an argument of a call or program, as in: opgraph run aclnnCast {0} float32",
    rb"\x93NUMPY",
    (".npy",),
)
PT2 = Kind(
    "a program from torch.export",
    "use: opgraph report {0}",
    _MEMBER + rb"(/archive_format\n|serialized_exported_program)",
    (".pt2",),
)
CHECKPOINT = Kind(
    "a file from torch.save or torch.jit.save",
    f"save a tensor with numpy.save; or {_RECORD}",
    _MEMBER + rb"/data\.pkl\n|\x80\x02\x8a\x0a\x6c\xfc\x9c",
)
TENSORS = Kind(
    "a .npz archive of NumPy tensors",
    "save each with numpy.save, and give the .npy files as arguments",
    _ZIP + rb"([^/\n]*\.npy\n)+\Z",
)
WEIGHTS = Kind("a file of weights, with no program", _RECORD, rb'(?s:.{4})\0{4}\{"|GGUF')
OFFLINE_MODEL = Kind(
    "an offline model that ATC compiled", "give the .onnx file that it was made from", b"", (".om",)
)
DATABASE = Kind(
    "a database",
    "if it is the profiler's, export the profile as text and give the kernel_details.csv",
    rb"SQLite format 3",
)
WORKBOOK = Kind("a workbook", "save it as CSV", _MEMBER + rb"xl/workbook", (".xls",))
ARCHIVE = Kind("an archive", "unpack it", _ZIP + rb"|\x1f\x8b", (".zip", ".tar"))
PAGE = Kind("a web page", "open it in a browser", _TEXT + rb"(?i:<!doctype html|<html)")
SCRIPT = Kind(
    "a Python file",
    "name a function in it, as in: opgraph report {0}:FUNCTION; or if it runs a PyTorch model,"
    " use: opgraph record {0} -o model.opgraph",
    suffixes=(".py",),
)
NOTEBOOK = Kind("a notebook", "save its code as a Python file", suffixes=(".ipynb",))
ONNX = Kind(
    "an ONNX model",
    "use: opgraph report {0}",
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]",  # the IR version, then a later field
    (".onnx",),
)
GRAPH = Kind(
    "a graph file",
    "use: opgraph report {0}",
    _TEXT + rb"(#.*\n\s*)*+(version = \d|\w+ = Input\()",
    (".opgraph",),
)
REPORT = Kind(
    "the JSON output of an opgraph command",
    "no command reads it, so give the program or the profile that it describes",
    _TEXT + rb'\{\s*"(chip|findings|old|pipelines|totals|written)":',
)
PROFILE = Kind(
    "a profile",
    "use: opgraph profile {0}",
    _TEXT + rb'([\[{](?s:.*)"(traceEvents|ph)"\s*:|[^\0]*Start Time\(us\))',
)
DATA = Kind(
    "a table or JSON data",
    "if it is from the profiler, use: opgraph profile {0}",
    suffixes=(".csv", ".tsv", ".json"),
)
_FILES = (  # the first that fits
    *(EMPTY, LFS_POINTER, TENSOR, PT2, CHECKPOINT, TENSORS, WEIGHTS, OFFLINE_MODEL, DATABASE),
    *(WORKBOOK, ARCHIVE, PAGE, SCRIPT, NOTEBOOK, ONNX, GRAPH, REPORT, PROFILE, DATA),
)

PROFILE_FOLDER = Kind("a folder with a profile", PROFILE.advice)
MODEL_FOLDER = Kind("a folder with a model's weights", _RECORD)
FOLDER = Kind("a folder", "name a file in it")
_FOLDERS = {
    PROFILE_FOLDER: re.compile(r"(kernel_details|op_summary).*\.csv|trace_view.*\.json"),
    MODEL_FOLDER: re.compile(r".*\.safetensors|pytorch_model.*\.bin"),
}
# What the reader of profiles takes, or says best what it lacks.
PROFILES = (PROFILE, DATA, PROFILE_FOLDER, FOLDER)


def kind_of(path: str | Path) -> Kind | None:
    """By its content, or else by its name. A pipe is not looked into: it can be read only once."""
    if os.path.isdir(path):
        walked = itertools.islice(os.walk(path), _MOST_SEARCHED)
        names = [name.lower() for _, _, files in walked for name in files]
        return next((x for x, held in _FOLDERS.items() if any(map(held.fullmatch, names))), FOLDER)
    by_name = next((x for x in _FILES if Path(path).suffix.lower() in x.suffixes), None)
    # Python may quote any other kind of text.
    if by_name in (SCRIPT, NOTEBOOK) or (head := _head(path)) is None:
        return by_name
    return next((x for x in _FILES if x.signature and re.match(x.signature, head)), by_name)


def _head(path: str | Path) -> bytes | None:
    """The first bytes, or for a zip archive its mark and then its members, one on a line."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    with open(path, "rb") as stream:
        head = stream.read(_HEAD_BYTES)
    if not head.startswith(_ZIP):
        return head
    import zipfile  # which few commands need

    try:
        with zipfile.ZipFile(path) as archive:
            return _ZIP + "".join(f"{name}\n" for name in archive.namelist()).encode()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return None


def require_kind(
    path: str | Path, wanted: str, *kinds: Kind, error: type[OpgraphError] = OpgraphError
) -> Kind | None:
    """Refuse a file that is missing, or of a known kind but none of the `kinds`."""
    if not os.path.exists(path):
        raise error(f"cannot read {path}: No such file or directory{similar_files(path)}")
    if (kind := kind_of(path)) and kind not in kinds:
        raise error(f"expected {wanted}, but {explain_file(path)}")
    return kind


def explain_file(path: str | Path) -> str:
    """What the file is and what to do with it, or nothing if that is not known."""
    if not (os.path.exists(path) and (kind := kind_of(path))):
        return ""
    return f"{path} is {kind.description}; {kind.advice.format(quoted(str(path)))}"


def quoted(word: str) -> str:
    """As this system's shell takes it."""
    return subprocess.list2cmdline([word]) if os.name == "nt" else shlex.quote(word)


def similar_files(path: str | Path) -> str:
    """The clause that suggests a file for a missing one, whose suffix may have been left out."""
    folder, name = os.path.split(path)
    _, folders, files = next(os.walk(folder or os.curdir), ("", [], []))
    paths = {x: os.path.join(folder, x) for x in (files + folders)[:_MOST_SEARCHED]}
    stems = [(Path(x).stem, found) for x, found in paths.items()]
    return did_you_mean(name, [], [*paths.items(), *stems])
