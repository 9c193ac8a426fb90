"""Small models for tests, and onnxruntime's results for them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import opgraph as og
from opgraph.ir.structure import present_leaves


def parsed(text, opset=18):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]>'
    return onnx.parser.parse_model(f"{header} {text}")


def one_node(operator, operands, opset=18, outputs=1, named=(), **attributes):
    """A model and its feeds. A list is a constant, and None is left out.

    The axes in `named` have names in the first operand.
    """
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    given = dict(zip(names, operands, strict=True))
    feeds = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
    constants = [_constant(name, x) for name, x in given.items() if name and name not in feeds]
    inputs = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [f"n{i}" if name == "x0" and i in named else n for i, n in enumerate(x.shape)],
        )
        for name, x in feeds.items()
    ]
    results = [onnx.ValueInfoProto(name=f"y{i}") for i in range(outputs)]
    node = helper.make_node(operator, names, [x.name for x in results], **attributes)
    graph = helper.make_graph([node], "test", inputs, results, constants)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def _constant(name, numbers):
    array = np.array(numbers)
    return numpy_helper.from_array(array.astype("f") if array.dtype == float else array, name)


def in_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_as_in_onnxruntime(model, *calls, graph=None):
    compiled = og.compile(graph or og.from_onnx(model), "numpy")
    for feeds in calls:
        found = present_leaves(compiled(*feeds.values()))
        for ours, theirs in zip(found, in_onnxruntime(model, feeds), strict=True):
            tolerance = {"f": 1e-2 if ours.itemsize == 2 else 1e-4}.get(ours.dtype.kind)
            if tolerance:
                np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)
            else:
                np.testing.assert_array_equal(ours, theirs, strict=True)
