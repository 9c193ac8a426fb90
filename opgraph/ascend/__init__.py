"""What CANN does with a graph on an Ascend chip. A model from CANN's source, not a trace.

`prediction.py` runs the stages, in this order:

1. `program/` settles which calls the device makes.
2. `support/` says whether the chip accepts each call, and how it promotes the operands.
3. `recipes/` gives each call's l0 ops on a chip, where they differ from its lowering.
4. `kernels/` gives each l0 op's kernel name and core.
5. `model/` walks those ops, adds the copies that layouts need, and reports kernels and workspace.
"""

from opgraph.ascend.chips import Chip, Core
from opgraph.ascend.model import CallLaunch, Kernel, Launches
from opgraph.ascend.prediction import device_program, launch_calls, launches, written_program
from opgraph.ascend.program.rewrites import simplify
from opgraph.ascend.reasons import Reason

__all__ = [
    "CallLaunch",
    "Chip",
    "Core",
    "Kernel",
    "Launches",
    "Reason",
    "device_program",
    "launch_calls",
    "launches",
    "simplify",
    "written_program",
]
