"""The entry points that users call: single calls, compiled graphs and jit."""
