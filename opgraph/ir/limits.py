"""Sizes past which input is refused, all well above real use."""

MAX_RANK = 25  # what CANN's shape container holds
MAX_ELEMENTS = 2**62
MAX_NODES = 1_000_000
MAX_TEXT_BYTES = 128 * 2**20
MAX_LINE_LENGTH = 2_000_000  # one line lists all that a training step writes
MAX_SPEC_LENGTH = 2_000
MAX_DIM_TERMS = 64
MAX_DIM_DEPTH = 16  # of quotients, minima and maxima inside each other
