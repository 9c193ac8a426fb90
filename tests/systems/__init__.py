"""Other systems, as far as Linux can imitate them. Each is also a plugin for `pytest -p`."""
