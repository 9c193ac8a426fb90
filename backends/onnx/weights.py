"""Puts a model's weights in it, or in a file beside it."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from opgraph.files import replacing, write_atomically
from opgraph.ir import OpgraphError
from opgraph.ir.dtypes import as_dtype
from opgraph.ir.graph import Array
from opgraph.ir.limits import MAX_ONNX_BYTES

from ..packing import packed
from .builder import element_type
from .model import Draft

LARGEST_MESSAGE = MAX_ONNX_BYTES - 2**20  # leaves room for the weights' names and shapes
_SMALLEST_EXTERNAL = 1024  # bytes; shape inference cannot read external data
_ALIGNMENT = 2**16  # lets any system map a tensor


def fits_one_file(draft: Draft) -> bool:
    size = draft.model.ByteSize() + sum(array.nbytes for array in draft.weights.values())
    return bool(size <= LARGEST_MESSAGE)


def data_path(path: str | Path) -> Path:
    return Path(f"{path}.data")


def embedded(draft: Draft) -> onnx.ModelProto:
    if not fits_one_file(draft):
        raise OpgraphError("the weights exceed ONNX's 2 GB; give path=, to have them beside it")
    for name, array in draft.weights.items():
        _declare(draft.model, name, array).raw_data = _bytes(array).tobytes()
    return draft.model


def save(draft: Draft, path: str | Path, external_data: bool = False) -> onnx.ModelProto:
    """Neither file is replaced until both are written."""
    if fits_one_file(draft) and not external_data:
        write_atomically(path, embedded(draft).SerializeToString())
        return draft.model
    with replacing(path) as model_file, replacing(data_path(path)) as data_file:
        for name, array in draft.weights.items():
            tensor, content = _declare(draft.model, name, array), _bytes(array)
            if content.size < _SMALLEST_EXTERNAL:
                tensor.raw_data = content.tobytes()
                continue
            data_file.write(bytes(-data_file.tell() % _ALIGNMENT))
            place = data_path(path).name, data_file.tell(), content.size
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in zip(("location", "offset", "length"), place, strict=True):
                tensor.external_data.add(key=key, value=str(value))
            data_file.write(content.data)
        model_file.write(draft.model.SerializeToString())
        model_file.flush()
    return draft.model


def _declare(model: onnx.ModelProto, name: str, array: Array) -> onnx.TensorProto:
    data_type = element_type(as_dtype(array.dtype))
    tensor: onnx.TensorProto = model.graph.initializer.add()
    tensor.MergeFrom(onnx.TensorProto(name=name, dims=array.shape, data_type=data_type))
    return tensor


def _bytes(array: Array) -> Array:
    ordered = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    return np.ravel(packed(ordered)).view(np.uint8)
