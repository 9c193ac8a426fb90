"""Reads the .pt2 files that `torch.export.save` writes."""

from __future__ import annotations

import logging
import os
import sys
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.export.pt2_archive import constants as layout

from opgraph.ir import Graph, OpgraphError
from opgraph.lowering.tracing.arrays import as_array
from opgraph.pytorch import capture, program

# torch.export.load would unpickle these, or load them as machine code, even in its safe mode.
_CODE = (
    layout.AOTINDUCTOR_DIR,
    layout.CONSTANTS_DIR + layout.CUSTOM_OBJ_FILENAME_PREFIX,
    layout.CONSTANTS_DIR + layout.OPAQUE_OBJ_FILENAME_PREFIX,
)


def load(path: Path) -> tuple[Graph, list[Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except (OSError, zipfile.BadZipFile) as error:
        raise OpgraphError(f"cannot read {path} as a .pt2 file: {error}") from None
    if any(part in member.lower() for member in members for part in _CODE):
        raise OpgraphError(f"{path} holds compiled code or pickled objects, which are not loaded")
    captured = capture.export(_exported(path), None, None)
    tensors = [as_array(example) for example in captured.examples if torch.is_tensor(example)]
    return program.to_graph(captured), tensors


def _exported(path: Path) -> torch.export.ExportedProgram:
    # torch.export.load logs why it failed, and raises an error that only points to the log.
    causes: list[BaseException | None] = []

    def keep_cause(*_: object, **__: object) -> None:
        causes.append(sys.exception())

    try:
        with (
            mock.patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"),
            mock.patch.object(logging.getLogger("torch.export"), "warning", keep_cause),
            path.open("rb") as file,
        ):
            return torch.export.load(file)
    except Exception as error:
        cause = next(filter(None, causes), error)
        raise OpgraphError(f"torch.export cannot load {path} in its safe mode: {cause}") from None
