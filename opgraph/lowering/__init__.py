"""From aclnn calls to l0 graphs: API declarations, their checks, and tracing."""
