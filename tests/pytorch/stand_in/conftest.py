import pytest

import opgraph as og


@pytest.fixture
def torch_npu():
    with og.npu_stand_in():
        import torch_npu

        yield torch_npu
