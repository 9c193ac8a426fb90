"""The launch model's findings as JSON."""

from __future__ import annotations

from typing import Any

from opgraph.ascend import CallLaunch, Kernel, Launches
from opgraph.views import opaque


def summary_dict(launches: Launches) -> dict[str, Any]:
    return {
        "totals": launches.totals._asdict(),
        "ranking": [total._asdict() for total in launches.ranking],
        "assumptions": launches.assumptions,
        "waits": [{"source": x.source, "why": x.why} for x in launches.waits],
        "opaque": opaque.to_dict(launches),
    }


def to_dict(launches: Launches) -> dict[str, Any]:
    return summary_dict(launches) | {
        "bytes_moved": launches.bytes_moved,
        "workspace": launches.workspace,
        "calls": list(map(_call_dict, launches.calls)),
    }


def _call_dict(call: CallLaunch) -> dict[str, Any]:
    return {
        "api": call.api,
        "source": call.source,
        "duration_us": call.duration_us,
        "workspace": call.workspace,
        "refusal": call.refusal and {"status": call.refusal.status, "cause": call.refusal.cause},
        "warning": call.warning,
        "kernels": list(map(kernel_dict, call.kernels)),
    }


def kernel_dict(kernel: Kernel) -> dict[str, Any]:
    names = "name", "op", "core", "role", "duration_us", "bytes_moved", "reason", "cause", "note"
    return {
        **{name: getattr(kernel, name) for name in names},
        "inputs": list(map(str, kernel.inputs)),
        "outputs": list(map(str, kernel.outputs)),
        **kernel.place._asdict(),
        "module": kernel.origin.module if kernel.origin else "",
    }
