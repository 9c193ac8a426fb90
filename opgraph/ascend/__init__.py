"""What CANN does with a graph on an Ascend 910B. A model from its documented rules, not a trace."""

from opgraph.ascend.kernels import CallLaunch, Core, Kernel, Launches, Reason
from opgraph.ascend.model import launches

__all__ = ["CallLaunch", "Core", "Kernel", "Launches", "Reason", "launches"]
