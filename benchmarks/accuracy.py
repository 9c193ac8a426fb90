"""The worst float32 error of each function, in ulp, beside PyTorch's own.

    python -m benchmarks.accuracy [--step N] [--on cpu|numpy|unfused] [NAME...]

It tries every Nth bit pattern; `--step 1` is exhaustive and takes minutes a function.
"""

import argparse

import numpy as np
import torch

from tests.numerics.functions import UNARY, in_float64, run, ulp_errors

CHUNK = 2**18


def worst_errors(name, step, on):
    ours = theirs = 0.0
    for start in range(0, 2**32, step * CHUNK):
        patterns = np.arange(start, start + step * CHUNK, step).astype(np.uint32)
        x = patterns.view(np.float32)
        exact = in_float64(name, x)
        ours = max(ours, ulp_errors(run(name, x, on=on), exact).max())
        theirs = max(theirs, ulp_errors(getattr(torch, name)(torch.tensor(x)).numpy(), exact).max())
    return ours, theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(UNARY))
    parser.add_argument("--step", type=int, default=1021)
    parser.add_argument("--on", default="cpu")
    options = parser.parse_args()
    print(f"{'':10}{'opgraph':>10}{'PyTorch':>10}")
    for name in options.names:
        ours, theirs = worst_errors(name, options.step, options.on)
        print(f"{name:10}{ours:10.3g}{theirs:10.3g}", flush=True)


if __name__ == "__main__":
    main()
