"""Trace a program, optimize it, run it as fused native code, check it and export it."""

from pathlib import Path

import numpy as np

import opgraph as og
from opgraph import aclnn


def step(x, threshold, grad):
    mask = aclnn.cast(aclnn.gt_tensor(x, threshold), "float16")
    slope = aclnn.hardsigmoid_backward(grad.T, aclnn.cast(x, "float32"))
    return aclnn.l1_loss(slope, mask, "mean"), aclnn.cumprod(slope, 1)


def main():
    random = np.random.default_rng(0)
    x = (3 * random.standard_normal((512, 1024))).astype(np.float16)
    threshold = random.standard_normal(1024, np.float32)
    grad = random.standard_normal((1024, 512), np.float32)

    graph = og.trace(step, x, threshold, grad)
    optimized = og.optimize(graph)
    print(f"As CANN documents it, {len(graph.nodes)} l0 nodes:\n\n{graph}")
    print(f"After the passes, {len(optimized.nodes)} nodes in {len(optimized.kernels)} kernels:\n")
    print(optimized.replace(program=None))

    results = og.compile(graph, "cpu")(x, threshold, grad)
    references = og.compile(graph, "numpy", optimize=False)(x, threshold, grad)
    for name, result, reference in zip(("loss", "cumprod"), results, references, strict=True):
        np.testing.assert_allclose(result, reference, rtol=1e-6)
        print(f"{name}: cpu and numpy differ by at most {np.abs(result - reference).max():g}")

    path = Path("build", "demo.onnx")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(og.to_onnx(graph).SerializeToString())
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
