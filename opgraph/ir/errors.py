"""The errors that bad input raises, as opposed to faults in opgraph."""


class OpgraphError(Exception):
    """Base of every error whose message is meant for the user."""


class GraphError(OpgraphError, ValueError):
    """A dtype, spec, node or graph is not well formed."""


class NeedsFixedSize(GraphError):
    """A named dimension was used where only a number will do."""


class Unsupported(OpgraphError, NotImplementedError):
    """A back end has no accurate form for a primitive, or opgraph does not model an API."""
