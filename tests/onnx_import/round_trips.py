"""Every API's record, exported and imported again, against PyTorch's values.

`python -m tests.onnx_import.round_trips [PATTERN...]` runs them all, in each real dtype with fixed
sizes and in the first with named ones. Models with a loop are counted apart.
"""

import argparse
import collections
import itertools
import re
import warnings

import opgraph as og
from opgraph.ir.structure import present_leaves
from tests.apis.harness import all_records
from tests.onnx.test_records import (
    REAL_APIS,
    lowered_with_names,
    main_dtype,
    opset_for,
    real_calls,
    tensors,
)


def exports(api, samples=2):
    """A title, a graph, its model, the call's inputs and PyTorch's results."""
    record = all_records()[api]
    dtypes = [dtype for dtype in record.tested_dtypes() if not dtype.is_complex]
    for dtype, wanted in zip(dtypes, itertools.cycle((18, 13, 26)), strict=False):
        opset, calls = opset_for(api, dtype, wanted), real_calls(record, dtype)
        is_main = dtype is main_dtype(record)
        for inputs, expected in calls[:: max(1, len(calls) // samples) if is_main else len(calls)]:
            graphs = [og.lower(api, *inputs)]
            if is_main and all(x.size for x in tensors(inputs)):
                graphs.append(lowered_with_names(api, inputs, opset))
            for graph in filter(None, graphs):
                title = f"{api} {[str(x.spec.dense()) for x in graph.inputs]} opset {opset}"
                yield title, graph, og.to_onnx(graph, opset), inputs, expected


def outcomes(api, backend="numpy", samples=2):
    """For each export a verdict, which is passes, has a loop, refused or wrong, and the reason."""
    for title, graph, model, inputs, expected in exports(api, samples):
        try:
            found = og.compile(og.from_onnx(model), backend)(*tensors(inputs))
            results = present_leaves(found)[: len(present_leaves(graph.returns))]
            all_records()[api].compare(results, expected, inputs)
            yield "passes", ""
        except og.OpgraphError as error:
            has_loop = any(node.op_type in ("Loop", "Scan") for node in model.graph.node)
            yield ("has a loop", "") if has_loop else ("refused", f"{title}: {error}")
        except Exception as error:
            yield "wrong", f"{title}: {type(error).__name__}: {error}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="for the APIs' names; default: all")
    parser.add_argument("--samples", type=int, default=2, help="in each API's first dtype")
    parser.add_argument("--backend", default="numpy")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    for api in filter(re.compile("|".join(options.patterns)).search, REAL_APIS):
        for verdict, reason in outcomes(api, options.backend, options.samples):
            counts[verdict] += 1
            if reason:
                print(f"{verdict} {' '.join(reason.split())[:400]}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    raise SystemExit(counts["wrong"] + counts["refused"] > 0)
