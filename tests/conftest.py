import gc

from hypothesis import settings

from tests.poison import poison_memory

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
poison_memory()
gc.set_threshold(50_000)  # the default collects too often for tests that build many graphs
