"""The commands, by the user's job. Each is the function `command` in a module of its own."""

from __future__ import annotations

from typing import NamedTuple


class Command(NamedTuple):
    module: str
    summary: str
    examples: tuple[str, ...]  # what follows the command's name
    other_words: str = ""  # that a user might type for it
    passes_options_on: bool = False  # those that it does not know, to the user's script


# Double quotes keep a spec's brackets from every shell, zsh and cmd.exe included.
JOBS = {
    "Inspect a call": {
        "list": Command(
            "listing", "Find an API.", ("attention", "--family norm"), "ls apis search"
        ),
        "show": Command(
            "show",
            "Show the l0 primitives that a call or program is made of.",
            ("aclnnGtTensor", 'gt_tensor "float16[2,3]" "float32[3]" --optimize'),
            "inspect lower print",
        ),
        "launches": Command(
            "launches",
            "Predict the kernels that a chip launches, and why.",
            ('aclnnGtTensor "float16[1000]" "float32[1000]"', "model.onnx --chip 310P"),
            "kernels",
        ),
        "run": Command(
            "run",
            "Run a call or program on this machine.",
            ('cumprod "float32[2,3]" dim=-1', "model.onnx x.npy -o y.npy"),
            "execute",
        ),
    },
    "Find waste in a model": {
        "record": Command(
            "record",
            "Run a PyTorch script, and save its calls as a graph file.",
            ("train.py --step 2 -o step.opgraph -- --epochs 1",),
            "trace capture",
            passes_options_on=True,
        ),
        "report": Command(
            "report",
            "Estimate time, casts, copies and memory, and say what to edit.",
            ("step.opgraph --by line", 'model.py:step "float16[64,512]"'),
            "analyze analyse advice",
        ),
        "explore": Command(
            "explore",
            "Write a web page on which to browse the graph and its rewrites.",
            ("aclnnGtTensor", "step.opgraph -o step.html"),
            "view visualize draw",
        ),
    },
    "Read a profile": {
        "profile": Command(
            "profile",
            "Show where the time goes in a profile from a real NPU.",
            ("kernel_details.csv", "kernel_details.csv --against step.opgraph"),
        ),
        "diff": Command(
            "diff",
            "Compare two versions of a program, or two profiles.",
            ('step.opgraph model.py:step "float16[64,512]" --fail-on casts,copies',),
        ),
    },
    "Port to a chip": {
        "check": Command(
            "check",
            "Say whether a chip accepts one call, and what would mend it.",
            ('aclnnGtTensor "float16[8]" "float32[8]" --chip 310P',),
        ),
        "chips": Command(
            "chips",
            "List a program's calls that fail or are slow on each chip.",
            ("model.onnx", "step.opgraph --chip 910B,950"),
            "port",
        ),
    },
    "Export and import ONNX": {
        "export": Command(
            "export",
            "Write an ONNX model. To import one, give it to any other command.",
            ("model.pt2 -o exported.onnx", 'model.py:step "float16[N,512]" -o step.onnx --verify'),
            "convert onnx",
        ),
    },
    "Study fusion": {
        "opt": Command(
            "opt",
            "Run the passes on a graph or an ONNX model, and explain them.",
            ("step.opgraph --explain", "model.onnx -o smaller.onnx"),
            "optimize optimise fuse",
        ),
        "compare": Command(
            "compare",
            "Time pipelines of passes and fusion policies side by side.",
            ("step.opgraph --passes noops,casts --passes default",),
            "bench benchmark",
        ),
    },
    "Run on a card": {
        "doctor": Command("doctor", "Say which back ends work on this machine.", ("",), "info"),
        "verify": Command(
            "verify",
            "Check a back end's results against NumPy's.",
            ("aclnnGtTensor --stand-in", "model.onnx --backend cpu"),
            "test",
        ),
    },
}
COMMANDS = {name: command for job in JOBS.values() for name, command in job.items()}
