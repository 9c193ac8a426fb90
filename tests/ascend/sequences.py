"""The kernels of one call, as the tests of recipes state them."""

import opgraph as og
from opgraph.ascend import Core


def launched(chip, api, *inputs, **keywords):
    return og.launches(og.lower(f"aclnn{api}", *inputs, **keywords), chip=chip)


def sequence(chip, api, *inputs, **keywords):
    """Op types, with a star on those of AI CPU."""
    kernels = launched(chip, api, *inputs, **keywords).kernels
    assert all(kernel.core is not Core.UNKNOWN for kernel in kernels)
    return " ".join(kernel.op + "*" * (kernel.core is Core.AI_CPU) for kernel in kernels)
