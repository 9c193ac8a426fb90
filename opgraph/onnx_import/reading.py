"""Model files, and the tensors and types in them."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import external_data_helper, numpy_helper

from opgraph.backends.onnx.builder import element_type
from opgraph.ir import DType, OpgraphError
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.ir.graph import Array
from opgraph.ir.limits import MAX_ONNX_BYTES, MAX_RANK

OPSETS = range(7, 30)
_DTYPES = {element_type(dtype): dtype for dtype in dt.KNOWN}


class InvalidModel(OpgraphError, ValueError):
    """The model is damaged, or breaks ONNX's rules."""


class Model(NamedTuple):
    proto: onnx.ModelProto
    path: Path | None  # of its file, beside which its external data lies

    def array(self, tensor: onnx.TensorProto) -> Array:
        """The elements, which are read only now if they are external."""
        dtype = dtype_of(tensor.data_type)
        if min(tensor.dims, default=0) < 0 or len(tensor.dims) > MAX_RANK:
            raise InvalidModel(f"the tensor {tensor.name!r} has the shape {list(tensor.dims)}")
        if external_data_helper.uses_external_data(tensor):
            tensor = self.loaded(tensor)
        try:
            return np.asarray(numpy_helper.to_array(tensor), dtype.numpy)
        except (ValueError, TypeError) as error:
            count = f"{math.prod(tensor.dims)} {dtype} values"
            raise InvalidModel(f"the tensor {tensor.name!r} lacks its {count}: {error}") from None

    def external_tensors(self) -> list[onnx.TensorProto]:
        return list(filter(external_data_helper.uses_external_data, _tensors(self.proto)))

    def data_files(self) -> set[Path]:
        folder = self.path.parent if self.path else Path()
        return {
            folder / str(x.value) for tensor in self.external_tensors() for x in _places(tensor)
        }

    def loaded(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        """A copy with its external data. onnx refuses a file that is not inside the folder."""
        if self.path is None:
            raise InvalidModel(
                f"the tensor {tensor.name!r} is in an external file; pass the model's path"
            )
        copy, folder = onnx.TensorProto(), self.path.parent
        copy.CopyFrom(tensor)
        try:
            for place in _places(copy):
                # In Hugging Face's cache, both files are links into one folder.
                real = Path(os.path.realpath(self.path.parent / place.value))
                if self.path.is_symlink() and real.parent == self.path.resolve().parent:
                    folder, place.value = real.parent, real.name
            external_data_helper.load_external_data_for_tensor(copy, str(folder))
        except (onnx.checker.ValidationError, OSError, ValueError, TypeError) as error:
            raise InvalidModel(
                f"cannot read the external data of {tensor.name!r}, which must be whole and in a"
                f" regular file inside {folder}: {error}"
            ) from None
        return copy


def _places(tensor: onnx.TensorProto) -> list[onnx.StringStringEntryProto]:
    return [entry for entry in tensor.external_data if entry.key == "location"]


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """The initializers and the attributes' tensors, at any depth."""
    owners: list[Any] = [model.graph, *model.functions]
    for owner in owners:
        yield from getattr(owner, "initializer", ())
        for node in owner.node:
            yield from (item.t for item in node.attribute if item.type == item.TENSOR)
            owners.extend(subgraphs(node))


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for item in node.attribute:
        yield from [item.g] if item.type == item.GRAPH else item.graphs


def read_model(given: onnx.ModelProto | str | Path) -> Model:
    if isinstance(given, onnx.ModelProto):
        model, title = Model(given, None), "the model"
    elif isinstance(given, str | Path):
        model, title = Model(_parse(given), Path(given).absolute()), str(given)
    else:
        raise OpgraphError(f"expected an onnx.ModelProto or a path, not a {type(given).__name__}")
    if not (model.proto.graph.output and model.proto.opset_import):
        raise InvalidModel(f"{title} is not a whole ONNX model: it has no outputs or no opset")
    opset = opsets_of(model.proto.opset_import).get("", OPSETS[0])
    if opset > OPSETS[-1]:
        raise Unsupported(f"{title} has opset {opset}; expected {OPSETS[0]} to {OPSETS[-1]}")
    return model


def _parse(path: str | Path) -> onnx.ModelProto:
    try:
        if os.path.getsize(path) > MAX_ONNX_BYTES:
            raise InvalidModel(
                f"{path} is larger than ONNX's limit of {MAX_ONNX_BYTES:,} bytes;"
                " save the model with external data"
            )
        return onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise OpgraphError(f"cannot read {path}: {error.strerror or error}") from None
    except DecodeError:
        raise InvalidModel(f"{path} is not an ONNX model, or is damaged or cut short") from None


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(item): item.version for item in imports}


def domain_of(item: onnx.OperatorSetIdProto | onnx.NodeProto | onnx.FunctionProto) -> str:
    """The standard domain has two names."""
    return "" if item.domain == "ai.onnx" else str(item.domain)


def dtype_of(number: int) -> DType:
    """The reverse of `element_type`."""
    if number not in onnx.TensorProto.DataType.values() or not number:
        raise InvalidModel(f"{number} is not one of ONNX's element types")
    if number not in _DTYPES:
        raise Unsupported(f"opgraph has no dtype {onnx.TensorProto.DataType.Name(number).lower()}")
    return _DTYPES[number]
