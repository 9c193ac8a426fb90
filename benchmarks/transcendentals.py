"""float32 functions beside the peers. `python -m benchmarks.transcendentals [NAME...]`"""

import sys
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.cases import Case, Draw
from benchmarks.peers import checked_calls
from benchmarks.timing import duration, hardware, race
from opgraph import aclnn

SIZE = 250_000  # in cache, where arithmetic decides
PEERS = ("eager", "XLA", "onnxruntime")


def case(name, ours, theirs, in_jax, low=-4, operands=1):
    def draw_operands(draw):
        return [draw(np.float32, low=low) for _ in range(operands)]

    return Case(name, "transcendental", draw_operands, ours, theirs, in_jax)


CASES = [
    case("exp", aclnn.exp, torch.exp, jnp.exp),
    case("tanh", aclnn.tanh, torch.tanh, jnp.tanh),
    case("erf", aclnn.erf, torch.erf, jax.lax.erf),
    case("gelu", aclnn.gelu_v2, F.gelu, partial(jax.nn.gelu, approximate=False)),
    case("log", aclnn.log, torch.log, jnp.log, low=0),
    case("log1p", aclnn.log1p, torch.log1p, jnp.log1p, low=0),
    case("sin", aclnn.sin, torch.sin, jnp.sin),
    case("pow", aclnn.pow_tensor_tensor, torch.pow, jnp.power, low=0, operands=2),
]


def main():
    warnings.simplefilter("ignore")
    print(f"{hardware()}, about {SIZE:,} elements")
    for chosen in CASES:
        if chosen.name in (sys.argv[1:] or [chosen.name]):
            operands = chosen.operands(Draw(SIZE, np.random.default_rng(0)))
            times = race(checked_calls(chosen, [operands], PEERS), budget=0.06)
            listed = ", ".join(f"{name} {duration(time)}" for name, time in times.items())
            ratio = min(times[name] for name in PEERS) / times["opgraph"]
            print(f"{ratio:5.2f}x  {chosen.name}: {listed}", flush=True)


if __name__ == "__main__":
    main()
