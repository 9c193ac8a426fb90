"""Importing this hides llvmlite, which has no wheel for Intel Macs."""

import sys

sys.modules["llvmlite"] = None
