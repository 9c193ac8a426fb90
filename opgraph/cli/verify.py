"""opgraph verify"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated

import typer

from opgraph import backends
from opgraph.ascend.model import with_sizes
from opgraph.backends.npu.device import open_device
from opgraph.backends.npu.errors import DeviceError
from opgraph.cli.options import BACKENDS_HELP, TARGET_HELP, Arguments, Seed
from opgraph.cli.sizes import Sizes, read_sizes
from opgraph.cli.stand_in import UseStandIn
from opgraph.cli.terminal import working
from opgraph.driver.comparison import TOLERANCES, Disagreement, first_difference
from opgraph.ir import OpgraphError, TensorSpec
from opgraph.lowering.registry import all_apis
from opgraph.targets.tensors import load_with_tensors, with_values


def command(
    target: Annotated[str | None, typer.Argument(help=f"{TARGET_HELP} Default: every API.")] = None,
    arguments: Arguments = None,
    backend: Annotated[str, typer.Option(help=BACKENDS_HELP)] = "npu",
    slack: Annotated[float, typer.Option(min=0, help="Multiplies the tolerances.")] = 1.0,
    size: Sizes = None,
    seed: Seed = 0,
    stand_in: UseStandIn = False,
) -> None:
    """Run calls on a back end and on numpy, and name the first that departs. Exits with 1 then."""
    backend = backends.canonical(backend)
    if backend == "npu":
        open_device()  # without one, say so once and not for every API
    if target is None:
        agrees = _verify_every_api(backend, slack, seed)
    else:
        with working(f"Verifying {target}"):
            difference = _verify(target, arguments or [], read_sizes(size), backend, slack, seed)
        print(difference or f"{backend} agrees with numpy.")
        agrees = difference is None
    limits = ", ".join(f"{dtype} {slack * limit:.3g}" for dtype, limit in TOLERANCES.items())
    print(f"Tolerances, of a value plus its tensor's median magnitude: {limits}; others exact.")
    if not agrees:
        raise typer.Exit(1)


def _verify(
    target: str,
    arguments: Sequence[str],
    sizes: Mapping[str, int],
    backend: str,
    slack: float,
    seed: int,
) -> Disagreement | None:
    graph, tensors, _ = load_with_tensors(target, arguments)
    if sizes or any(isinstance(x, TensorSpec) and x.names for x in tensors):
        chosen = with_sizes(graph, sizes)[1]
        graph = graph.at({name: chosen[name] for name in graph.input_names & chosen.keys()})
        tensors = [x.at(chosen) if isinstance(x, TensorSpec) else x for x in tensors]
    return first_difference(graph, with_values(graph, tensors, seed), backend, slack)


def _verify_every_api(backend: str, slack: float, seed: int) -> bool:
    """Verify each API on its example. Skip those that the back end lacks; count device errors."""
    counts = Counter({"agree": 0, "depart": 0, "skipped": 0})
    for number, name in enumerate(all_apis(), 1):
        try:
            with working(f"Verifying {number} of {len(all_apis())}: {name}"):
                finding = _verify(name, [], {}, backend, slack, seed)
            outcome, line = ("depart", str(finding)) if finding else ("agree", "")
        except DeviceError as error:
            outcome, line = "depart", f"{name} departs: {error}"
        except OpgraphError as error:
            outcome, line = "skipped", f"{name} is skipped: {error}"
        counts[outcome] += 1
        if line:
            print(line, flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()) + ".")
    return counts["agree"] > 0 and not counts["depart"]
