"""How long users wait: python -m benchmarks.interfaces [--seed N] [WORD...]

Times every command and public function on a small and a large model, and the calls that are least
like a plain kernel. Sizes are drawn from the seed. The words choose rows by name.
"""

from __future__ import annotations

import argparse
import gc
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import opgraph as og
from benchmarks.timing import duration, hardware, race
from opgraph import aclnn
from opgraph.cli.commands import COMMANDS as COMMAND_NAMES
from opgraph.ir.cached import cached_property
from tests.profiles.writing import Row, save, table

# Seconds that feel instant, that keep a train of thought, and that keep someone at the screen.
INSTANT, PROMPT, PATIENT = 0.1, 1.0, 10.0
STEPS = 20  # in a profile

SCRIPT = """
import torch
from torch import nn
from torch.nn import functional as F

class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(2 * width, width)
        self.gain = nn.Parameter(torch.ones(width))

    def norm(self, x):
        wide = x.float()
        return self.gain * (wide * torch.rsqrt(wide.pow(2).mean(-1, True) + 1e-6)).to(x.dtype)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, -1, 16)).permute(2, 0, 3, 1, 4)
        scores = (q @ k.mT / 4).float().softmax(-1).to(x.dtype)
        x = x + self.out((scores @ v).transpose(1, 2).flatten(2))
        gate, up = self.up(self.norm(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)

model = nn.Sequential(*[Layer({width}) for _ in range({layers})]).half().requires_grad_(False)
x = torch.randn(2, {tokens}, {width}).half()
if __name__ == "__main__":
    model(x)
"""


class Model:
    """A decoder, in each form that opgraph takes, and a tensor for single calls."""

    def __init__(self, folder: Path, layers: int, side: int, draw: random.Random) -> None:
        self.folder = folder
        folder.mkdir()
        width, tokens = 16 * draw.randrange(4, 9), draw.randrange(20, 60)
        self.source = SCRIPT.format(layers=layers, width=width, tokens=tokens)
        exec(self.source, script := {"__name__": "model"})
        self.module: Any = script["model"]
        self.x: Any = script["x"]
        self.matrix = np.ones((side + draw.randrange(side), side), np.float16)
        self.length = 25 * layers

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def function(self, x: Any) -> Any:
        """About as many calls as the module makes, written with aclnn."""
        for index in range(self.length // 5):
            x = aclnn.softmax(x.astype("float32") * (index + 2), -1).astype("float16") + x
        return x

    @cached_property
    def imported(self) -> Any:
        return og.from_torch(self.module, (self.x,))

    @property
    def graph(self) -> Any:
        """A copy that has worked nothing out yet."""
        return og.parse(str(self.imported), self.imported.weights)

    @property
    def spec(self) -> str:
        return f"float16{list(self.matrix.shape)}".replace(" ", "")

    @cached_property
    def script(self) -> Path:
        (path := self.folder / "model.py").write_text(self.source, "utf-8")
        return path

    @cached_property
    def text(self) -> Path:
        (path := self.folder / "model.opgraph").write_text(str(self.imported), "utf-8")
        return path

    @cached_property
    def onnx(self) -> Path:
        og.to_onnx(self.imported, path=(path := self.folder / "model.onnx"))
        return path

    @cached_property
    def pt2(self) -> Path:
        path = self.folder / "model.pt2"
        torch.export.save(torch.export.export(self.module, (self.x,)), path)
        return path

    @cached_property
    def profile(self) -> Path:
        step = [Row(x.name) for call in og.launches(self.imported).calls for x in call.kernels]
        save(table(step * STEPS), path := self.folder / "kernel_details.csv")
        return path


Preparation = Callable[[Model], Callable[[], Any]]

# By the limit on the small model. The large one may take ten times as long.
COMMANDS = {
    PROMPT: [
        "--help",
        "list attention",
        "doctor",
        "check aclnnCumprod {spec} 0 float32",
        "show {text}",
        "opt {text} -o {folder}/out.opgraph",
        "launches {text}",
        "chips {text}",
        "report {text}",
        "diff {text} {text}",
        "profile {profile}",
        "profile {profile} --against {text}",
        "run aclnnSoftmax {spec} 1",
    ],
    PATIENT / 3: [
        "run {onnx}",
        "explore {text} -o {folder}/plan.html",
        "export {text} -o {folder}/out.onnx",
        "compare {text}",
        "verify {text} --backend cpu",
    ],
    PATIENT: ["report {pt2}", "record {script} -o {folder}/run.opgraph"],
}


def _in_stand_in(model: Model) -> None:
    with og.npu_stand_in():
        model.module.to("npu")(model.x.to("npu"))
        model.module.cpu()


def _on_cann_stand_in(model: Model) -> None:
    with og.cann_stand_in():
        og.jit(model.function, "npu")(model.x)


def _sum_on_threads(model: Model) -> None:
    og.set_num_threads(og.get_num_threads())
    aclnn.reduce_sum(model.matrix, [0])


# Each prepares, untimed, a call to time. `compile` and `jit` include the first result.
FUNCTIONS: dict[float, dict[str, Preparation]] = {
    INSTANT: {
        "apis": lambda m: og.apis,
        "spec": lambda m: partial(og.spec, m.matrix[::2].T),
        "check": lambda m: partial(og.check, "aclnnAbs", m.matrix, m.matrix.copy()),
        "lower": lambda m: partial(og.lower, "aclnnSoftmax", m.matrix, 0),
        "call": lambda m: partial(og.call, "aclnnSoftmax", m.matrix, 0),
        "set_num_threads get_num_threads": lambda m: partial(_sum_on_threads, m),
        "trace": lambda m: partial(og.trace, m.function, m.x),
        "parse": lambda m: partial(og.parse, str(m.graph)),
        "Graph, as text": lambda m: m.graph.__str__,
        "Graph.to_mermaid": lambda m: m.graph.to_mermaid,
        "Graph.to_dot": lambda m: m.graph.to_dot,
        "Graph.to_networkx": lambda m: m.graph.to_networkx,
        "optimize": lambda m: partial(og.optimize, m.graph),
        "FusionPolicy": lambda m: partial(og.optimize, m.graph, og.FusionPolicy(rows=False)),
        "rule": lambda m: partial(og.optimize, m.graph, og.rule(lambda node: "it declines")),
        "launches": lambda m: partial(lambda graph: og.launches(graph).duration_us, m.graph),
        "device_memory": lambda m: partial(og.device_memory, m.graph),
        "read_profile": lambda m: partial(lambda path: og.read_profile(path).ranking, m.profile),
    },
    PROMPT: {
        "jit": lambda m: partial(og.jit(m.function), m.x),
        "compile": lambda m: partial(lambda graph: og.compile(graph)(m.x), m.graph),
        "verify": lambda m: partial(og.verify, m.graph, og.optimize(m.graph)),
        "report": lambda m: partial(lambda graph: og.report(graph).to_dict(), m.graph),
        "compare_chips": lambda m: partial(og.compare_chips, m.graph),
        "explore": lambda m: partial(og.explore, m.graph, path=m.folder / "plan.html"),
        "to_onnx": lambda m: partial(og.to_onnx, m.graph),
        "from_onnx": lambda m: partial(og.from_onnx, m.onnx),
        "from_torch": lambda m: partial(og.from_torch, m.module, (m.x,)),
        "record": lambda m: partial(og.record, m.module, m.x),
        "cann_stand_in": lambda m: partial(_on_cann_stand_in, m),
        "npu_stand_in": lambda m: partial(_in_stand_in, m),
    },
}
# These only name or declare something.
UNTIMED = "ABSENT AclnnError OpgraphError TensorSpec aclnn default_passes l0 map_operator"

Pair = tuple[Callable[..., Any], Callable[..., Any]]
# opgraph's and PyTorch's function of a float32 matrix.
CALLS: dict[str, Pair] = {
    "relu": (aclnn.relu, torch.relu),
    "sort": (aclnn.sort, partial(torch.sort, stable=True)),
    "topk, k=5": (lambda x: aclnn.topk(x, 5), lambda x: torch.topk(x, 5)),
    "median_dim": (aclnn.median_dim, lambda x: torch.median(x, -1)),
    "nonzero": (aclnn.nonzero, torch.nonzero),
    "unique": (aclnn.unique, torch.unique),
    "stft": (
        lambda x: aclnn.stft(x, _window(x), *_frames(x)),
        lambda x: torch.stft(x, *_frames(x), _window(x), center=False, return_complex=True),
    ),
}


def _frames(x: Any) -> tuple[int, int, int]:
    length = min(x.shape[1], 1024)
    return length, length // 4, length


def _window(x: Any) -> Any:
    return x[0, : _frames(x)[0]]


def _ctc(module: Any, length: int) -> Any:
    scores, labels = torch.zeros(length, 4, 30), torch.ones(4, 8, dtype=torch.int64)
    return module.ctc_loss(scores, labels, [length, length - 1] * 2, [8, 5, 7, length % 8])


def _decode(module: Any, length: int) -> Any:
    query, cache = torch.zeros(1, 8, 1, 64).half(), torch.zeros(1, 8, length, 64).half()
    if module is torch:
        return torch.nn.functional.scaled_dot_product_attention(query, cache, cache)
    return aclnn.incre_flash_attention_v4(query, [cache], [cache], num_heads=8, input_layout="BNSD")


# Each takes `aclnn` or `torch`, and a length that it has not met.
NEW_LENGTHS: dict[str, Callable[[Any, int], Any]] = {
    "softmax": lambda module, length: module.softmax(torch.zeros(7, length), -1),
    "matmul": lambda module, length: module.matmul(torch.zeros(length, 64), torch.zeros(64, 64)),
    "attention for one token": _decode,
    "ctc_loss": _ctc,
}


class Wait(NamedTuple):
    name: str
    seconds: list[float]  # on the small model and the large
    limit: float

    @property
    def share(self) -> float:
        return max(self.seconds[0], self.seconds[1] / 10) / self.limit


def _seconds(call: Callable[[], Any]) -> float:
    gc.collect()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _command(command: str, model: Model) -> Callable[[], None]:
    words = [word.format_map(model) for word in command.split()]
    # An installed package has its bytecode.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    def run() -> None:
        process = [sys.executable, "-m", "opgraph", *words]
        done = subprocess.run(process, capture_output=True, text=True, env=environment)
        if done.returncode and (done.stderr or not done.stdout):  # 1 may also be a verdict
            raise SystemExit(f"opgraph {' '.join(words)}\n{done.stderr}")

    return run


def _rows() -> Iterator[tuple[str, float, Preparation]]:
    for limit, commands in COMMANDS.items():
        for command in commands:
            yield f"opgraph {command.partition(' -o')[0]}", limit, partial(_command, command)
    for limit, functions in FUNCTIONS.items():
        yield from ((f"og.{name}", limit, prepare) for name, prepare in functions.items())


def waits(draw: random.Random, is_chosen: Callable[[str], bool]) -> Iterator[Wait]:
    with tempfile.TemporaryDirectory() as folder:
        sizes = (1, 3), (2, 8), (draw.randrange(56, 64), 2000)
        first, *models = [Model(Path(folder, str(n)), n, side, draw) for n, side in sizes]
        for name, limit, prepare in _rows():
            if is_chosen(name):
                prepare(first)()  # its imports
                yield Wait(name, [_seconds(prepare(model)) for model in models], limit)


def repeated_calls(draw: random.Random, is_chosen: Callable[[str], bool]) -> Iterator[str]:
    shapes = (draw.randrange(3, 9), draw.randrange(8, 20)), (64, draw.randrange(20_000, 40_000))
    matrices = [torch.randn(shape).relu() + (torch.rand(shape) < 0.3) for shape in shapes]
    for name, (ours, theirs) in CALLS.items():
        if is_chosen(name := f"repeated {name}"):
            races = [race({"og": partial(ours, x), "torch": partial(theirs, x)}) for x in matrices]
            cells = [f"{duration(x['og'])}, {x['torch'] / x['og']:.2f}x" for x in races]
            yield f"| {name} | {' | '.join(cells)} |"


def new_lengths(draw: random.Random, is_chosen: Callable[[str], bool]) -> Iterator[str]:
    for name, call in NEW_LENGTHS.items():
        if is_chosen(name := f"{name}, at a new length"):
            cells = []
            for least in 20, 400:
                lengths = draw.sample(range(least, 2 * least), 7)
                ours, theirs = (
                    np.median([_seconds(partial(call, module, n)) for n in lengths])
                    for module in (aclnn, torch)
                )
                cells.append(f"{duration(ours)}, {theirs / ours:.2f}x")
            yield f"| {name} | {' | '.join(cells)} |"


def _require_complete() -> None:
    functions = " ".join(itertools.chain(*FUNCTIONS.values())).replace(".", " ").split()
    commands = [command.split()[0] for command in itertools.chain(*COMMANDS.values())]
    missing = {*og.__all__} - {*functions, *UNTIMED.split()} | {*COMMAND_NAMES} - {*commands}
    if missing:
        raise SystemExit(f"no row times {', '.join(sorted(missing))}")


def main(seed: int, words: list[str]) -> None:
    def is_chosen(name: str) -> bool:
        return not words or any(word in name for word in words)

    _require_complete()
    draws = [random.Random(seed) for _ in range(3)]  # so that no table's sizes depend on another's
    print(f"{hardware()}; seed {seed}\n\n| Call, and against torch eager | Small | Large |")
    for line in itertools.chain(
        repeated_calls(draws[0], is_chosen), new_lengths(draws[1], is_chosen)
    ):
        print(line)
    print("\n| First use | Small | Large | Share of the limit |")
    for row in sorted(waits(draws[2], is_chosen), key=lambda row: -row.share):
        print(f"| {row.name} | {' | '.join(map(duration, row.seconds))} | {row.share:.0%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10_000))
    parser.add_argument("words", nargs="*")
    main(**vars(parser.parse_args()))
