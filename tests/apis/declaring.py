"""APIs that exist only for a test."""

from contextlib import contextmanager
from unittest.mock import patch

from opgraph.lowering import registry


@contextmanager
def declared(name, torch, lowering):
    registry.all_apis()  # so that no family loads inside, and is forgotten with this API
    with patch.dict(registry._DECLARED):
        yield registry.api(name, torch)(lowering)
    registry.all_apis.cache_clear()
    registry._by_plain_name.cache_clear()
