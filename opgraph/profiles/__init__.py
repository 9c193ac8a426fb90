"""What Huawei's profilers measured, set against what the launch model predicts.

1. `files.py` finds the files, and `tables.py` or `traces.py` streams them into `rows.py`'s columns.
2. `grouping.py` tells which kernels make one call, and `causes.py` why a call loses time.
3. `alignment.py` pairs the measured kernels with a program's, in the runs that `search.py` finds.
4. `diff.py` compares two programs or profiles, after `pairing.py` has paired their source lines.
"""

from opgraph.profiles.alignment import Alignment, align
from opgraph.profiles.diff import Diff, compare
from opgraph.profiles.files import read_profile
from opgraph.profiles.kernels import MeasuredCall, MeasuredKernel, ProfileError
from opgraph.profiles.profile import Profile

__all__ = [
    "Alignment",
    "Diff",
    "MeasuredCall",
    "MeasuredKernel",
    "Profile",
    "ProfileError",
    "align",
    "compare",
    "read_profile",
]
