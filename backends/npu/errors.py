"""What can go wrong between opgraph and CANN."""

from __future__ import annotations

from opgraph.ir.errors import Unsupported
from opgraph.lowering.errors import AclnnError


class Unavailable(Unsupported):
    """CANN, a device or one of CANN's functions is not there."""


class DeviceError(AclnnError):
    """A CANN function failed. `argument` is its name, and `reason` holds the library's message."""
