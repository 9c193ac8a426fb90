"""Trace a program, optimize it, cost it on an Ascend chip, run it, check it and export it."""

from collections import Counter
from itertools import groupby
from pathlib import Path

import numpy as np

import opgraph as og
from opgraph import aclnn


def step(x, threshold, grad):
    mask = aclnn.cast(aclnn.gt_tensor(x, threshold), "float16")
    slope = aclnn.hardsigmoid_backward(grad.T, aclnn.cast(x, "float32"))
    return aclnn.l1_loss(slope, mask, "mean"), slope


def names(nodes):
    return " ".join(node.op.name for node in nodes)


def show_lowering(graph):
    print(f"1. As CANN documents them, the calls in step() are {len(graph.nodes)} l0 primitives:")
    for origin, nodes in groupby(graph.nodes, lambda node: node.origin):
        print(f"   {origin.api or 'a transpose':<26}{names(nodes)}")


def show_passes(optimized):
    print(f"\n2. The passes leave {len(optimized.nodes)} ({names(optimized.nodes)}), and remove:")
    rewrites = [firing for firing in optimized.account.fired if firing.removed]
    for (name, why), count in Counter((x.node.op.name, x.why) for x in rewrites).items():
        print(f"   {count:>2} {name:<11}{why}")
    cast = next(declined for declined in optimized.account.declined if declined.witness)
    print(f"   The cast on line {cast.node.origin.line} stays, since {cast.reason}:")
    print(f"   {cast.witness} without it.")


def show_costs(report):
    print(f"\n3. On an Ascend {report.launches.chip.series}, by a model; nothing ran on an NPU:")
    for title, cost in [
        ("as written", report.written),
        ("rewritten, still as aclnn calls", report.today),
        ("if the chip could launch fused kernels", report.fused),
    ]:
        print(
            f"   {title:<40}launches: {cost.kernels}   estimated time: {cost.duration_us:4.1f} us"
        )


def run_and_check(graph, inputs):
    fused = og.compile(graph)(*inputs)
    documented = og.compile(graph, "numpy", optimize=False)(*inputs)
    print("\n4. Run on this machine, the fused graph agrees with the documented one in NumPy:")
    for name, found, expected in zip(("loss", "slope"), fused, documented, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6)
        print(f"   {name:<6}largest difference: {np.abs(found - expected).max():g}")


def export(graph, folder):
    folder.mkdir(exist_ok=True)
    model, page = folder / "demo.onnx", folder / "demo.html"
    og.to_onnx(graph, path=model)
    og.explore(graph, path=page, title="step")
    print(f"\n5. Wrote the ONNX model {model}, and the explorer {page}: open it in a browser.")


NEXT = """
Try next (`make demo` puts the command in .venv/bin):
   opgraph show aclnnL1Loss
   opgraph report examples/demo.py:step "float16[512,1024]" "float32[1024]" "float32[1024,512]"
   opgraph --help"""


def main():
    random = np.random.default_rng(0)
    x = (3 * random.standard_normal((512, 1024))).astype(np.float16)
    threshold = random.standard_normal(1024, np.float32)
    grad = random.standard_normal((1024, 512), np.float32)

    graph = og.trace(step, x, threshold, grad)
    show_lowering(graph)
    show_passes(og.optimize(graph))
    show_costs(og.report(graph))
    run_and_check(graph, (x, threshold, grad))
    export(graph, Path("build"))
    print(NEXT)


if __name__ == "__main__":
    main()
