"""The errors that bad input raises, as opposed to faults in opgraph."""


class OpgraphError(Exception):
    """Base of every error whose message is meant for the user."""


class GraphError(OpgraphError, ValueError):
    """A dtype, spec, node or graph is not well formed."""


class NeedsFixedSize(GraphError):
    """A named dimension was used where only a number will do."""


class Unsupported(OpgraphError, NotImplementedError):
    """A back end has no accurate form for a primitive, or opgraph does not model an API."""


def not_a_graph(taker: str, given: object) -> str:
    return (
        f"{taker} takes a graph, not a {type(given).__name__}; make one with og.trace, or from"
        " PyTorch code with og.from_torch or og.record"
    )
