"""Sizes past which input is refused, all well above real use. docs/limits.md lists them."""

MAX_RANK = 25  # what CANN's shape container holds
MAX_ELEMENTS = 2**62
MAX_NODES = 1_000_000
MAX_TEXT_BYTES = 128 * 2**20
MAX_LINE_LENGTH = 2_000_000  # one line lists all that a training step writes
MAX_SPEC_LENGTH = 2_000
MAX_DIM_TERMS = 64
MAX_DIM_DEPTH = 16  # of quotients, minima and maxima inside each other

MAX_ONNX_BYTES = 2**31 - 1  # protobuf's own
MAX_ONNX_DEPTH = 32  # of functions and subgraphs inside each other
MAX_ONNX_STEPS = 1024  # of a loop or a recurrent layer, each of which is spelt out

MAX_TABLE_LINE_LENGTH = 2**17  # the most that Python's csv module takes in one cell
MAX_TITLE_LINES = 20  # above a table's header
MAX_TRACE_DEPTH = 1_000  # of JSON's brackets
