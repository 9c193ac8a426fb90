"""The arguments and options that the commands which take a target share."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from opgraph import backends
from opgraph.ir import OpgraphError
from opgraph.targets import arguments
from opgraph.targets.loading import files_of, require_program

TARGET_HELP = (
    "An API's name, file.py:name of a function or torch module, or a graph, .pt2 or .onnx file."
)
Target = Annotated[str, typer.Argument(help=TARGET_HELP)]
Arguments = Annotated[
    list[str] | None,
    typer.Argument(
        help="In order, or as name=value. A tensor is a .npy file, or a spec such as"
        ' "float16[2,3]" or "float32[4,3]{strides=[6,2]}"; join a list of them with +.'
        ' Other values: null, 0.5, float32:0.5, "[0,1]". Outputs may be left out.'
    ),
]
ChipName = Annotated[
    str, typer.Option("--chip", help="910B, A3, 950, 310P or 910, or a variant such as 910B4.")
]
BACKENDS_HELP = f"{', '.join(backends.NAMES)}."
Seed = Annotated[int, typer.Option(min=0, help="For the random values of a spec.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ShowAll = Annotated[bool, typer.Option("--all", help="Every row of a list, not only the top ten.")]
Force = Annotated[bool, typer.Option("--force", help="Allow an output to replace an input file.")]

_FORMATS = {
    *(".onnx", ".opgraph", ".npy", ".html", ".pt2", ".py"),
    *(".om", ".air", ".ort", ".pt", ".pth", ".safetensors", ".gguf", ".tflite", ".engine", ".mlir"),
    *(".npz", ".pkl", ".h5", ".json", ".csv", ".textproto", ".onnxtxt", ".zip", ".gz"),
    *(".svg", ".png", ".jpg", ".pdf", ".dot", ".md"),
}


def comma_separated(given: Sequence[str] | None) -> list[str]:
    """The values of an option that may be repeated, or take several with commas between them."""
    return [value for word in ",".join(given or ()).split(",") if (value := word.strip())]


def protect_inputs(
    outputs: Iterable[Path | None], target: str, words: Sequence[str] | None, force: bool
) -> None:
    """Refuse an output that is one of the files that the command reads."""
    require_program(target)  # or a wrong target would be blamed on the output
    existing = [output for output in outputs if output and output.is_file()]
    if force or not existing:
        return
    positional, named = arguments.split(words or [])
    values = [*positional, *named.values()]
    members = [member for value in values for member in value.split("+")]  # of tensor lists
    read = list(filter(os.path.isfile, [*files_of(target), *values, *members]))
    for output in existing:
        if any(map(output.samefile, read)):
            raise OpgraphError(f"{output} is also an input; add --force to replace it")


def require_format(outputs: Iterable[Path | None], suffix: str) -> None:
    """Refuse an output whose name promises another format than the command writes."""
    for output in outputs:
        if output and output.suffix.lower() in _FORMATS - {suffix}:
            raise OpgraphError(
                f"cannot write {output}: this command writes {suffix} files, not {output.suffix}"
            )
