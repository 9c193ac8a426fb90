import gc

import pytest
from hypothesis import settings

from tests.poison import poison_memory

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
poison_memory()
gc.set_threshold(50_000)  # the default collects too often for tests that build many graphs


@pytest.fixture(scope="module")
def freeze_heap():
    """A call that spares the collector from walking all that is alive now, such as cached plans."""

    def freeze():
        gc.collect()
        gc.freeze()

    yield freeze
    gc.unfreeze()
