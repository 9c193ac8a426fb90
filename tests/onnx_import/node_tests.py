"""ONNX's own node tests through `og.from_onnx` and `og.compile`, against their expected outputs.

`python -m tests.onnx_import.node_tests [PATTERN...]` runs them all. A test is refused if opgraph
raises one of its own errors, and wrong if it gives other values or fails in another way. Some tests
expect what their graph does not give if each node rounds once, to its stated dtype. Where opgraph
gives what that graph does, the test is counted as disputed, and does not pass.
"""

import argparse
import collections
import functools
import re
import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import opgraph as og
from opgraph.ir.dtypes import as_dtype

ORDINARY = {
    getattr(onnx.TensorProto, name)
    for name in """FLOAT DOUBLE FLOAT16 BFLOAT16 BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32
    UINT64""".split()  # noqa: SIM905
}
RANDOM = "bernoulli|training_dropout(?!_zero_ratio)"
# The inputs that set a shape, by their names in the schemas. A graph needs them as constants.
SET_SHAPES = """shape axes axis starts ends steps pads split repeats K depth scales sizes roi size
    start limit delta image_shape block_shape output_shape dft_length frame_step frame_length count
    M training_mode ratio"""


@functools.cache
def all_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in collect_testcases()}


def is_ordinary(case):
    graph = case.model.graph
    types = {item.type.tensor_type.elem_type for item in (*graph.input, *graph.output)}
    return types <= ORDINARY and not re.search(RANDOM, case.name)


def as_array(given):
    return numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else np.array(given)


def shape_operands(case):
    """Of an expanded test, they are those of the test that it expands."""
    graph = all_cases().get(re.sub("_expanded.*", "", case.name), case).model.graph
    names = set()
    for node in graph.node:
        if not node.domain:
            formals = [item.name for item in onnx.defs.get_schema(node.op_type).inputs]
            formals = {"ConstantOfShape": ["shape"], "Loop": ["M", "M"]}.get(node.op_type, formals)
            names |= {
                x for x, y in zip(node.input, formals, strict=False) if y in SET_SHAPES.split()
            }
    return names


def with_constants(model, feeds, names):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    constants = [numpy_helper.from_array(x, name) for name, x in feeds.items() if name in names]
    copy.graph.initializer.extend(constants)
    return copy, [x for name, x in feeds.items() if name not in names]


def outcome(case, backend="numpy"):
    """The verdict, which is passes, refused, disputed or wrong, and the reason."""
    names = [item.name for item in case.model.graph.input]
    ((inputs, outputs),) = case.data_sets
    feeds = {name: as_array(x) for name, x in zip(names, inputs, strict=True)}
    model, arrays = with_constants(case.model, feeds, shape_operands(case))
    try:
        found = og.compile(og.from_onnx(model), backend)(*arrays)
        found = found if isinstance(found, tuple) else [found]
        if _all_agree(found, outputs, case):
            return "passes", ""
        stated = rounding_once(case, feeds)
        if _all_agree(found, stated, case) and not _all_agree(stated, outputs, case):
            return "disputed", "its graph gives opgraph's values, and not the expected ones"
    except og.OpgraphError as error:
        return "refused", str(error)
    except Exception as error:
        return "wrong", f"{type(error).__name__}: {error}"
    return "wrong", "other values"


def _all_agree(found, expected, case):
    pairs = zip(found, expected, strict=True)
    return all(_agree(ours, as_array(theirs), case.rtol, case.atol) for ours, theirs in pairs)


def _agree(ours, theirs, rtol, atol):
    """As onnx.backend.test's runner compares, which is laxer with bfloat16."""
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), (ours.dtype, ours.shape)
    if not as_dtype(ours.dtype).precision:
        return np.array_equal(ours, theirs)
    rtol = 2**-6 if rtol and ours.dtype.name == "bfloat16" else rtol
    return np.allclose(ours.astype(complex), theirs.astype(complex), rtol, atol, equal_nan=True)


def rounding_once(case, feeds):
    """By ONNX's reference evaluator, with each node in float64 and then rounded to its dtype."""
    if case.model.graph.node[0].op_type == "Attention":  # its definition states the inner dtypes
        case = all_cases()[f"{case.name}_expanded"]
    stated = ReferenceEvaluator(case.model).run(None, feeds, intermediate=True)
    opsets = {item.domain: item.version for item in case.model.opset_import}
    values = dict(stated)
    for node in case.model.graph.node:
        wide = {name: _widened(values[name]) for name in node.input if name}
        results = ReferenceEvaluator(node, opsets).run(None, wide)
        for name, result in zip(node.output, results, strict=True):
            values[name] = np.asarray(result).astype(stated[name].dtype)
    return [values[item.name] for item in case.model.graph.output]


def _widened(x):
    return x.astype(np.float64) if x.dtype.kind == "f" else x


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="for the tests' names; default: all")
    parser.add_argument("--backend", default="cpu")
    options = parser.parse_args()
    counts = collections.Counter()
    for name, case in all_cases().items():
        if re.search("|".join(options.patterns), name) and is_ordinary(case):
            verdict, reason = outcome(case, options.backend)
            counts[verdict] += 1
            if reason:
                print(f"{verdict} {name}: {' '.join(reason.split())[:300]}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    raise SystemExit(counts["wrong"] > 0)
