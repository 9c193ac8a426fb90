import numpy as np
import pytest
import torch

import opgraph as og
from opgraph import aclnn
from tests.arrays import Maker

make = Maker()


def test_phase_2_reads_the_tensors_as_they_are_then():
    for _ in range(6):
        x, y, out = make(3, 4), make(4), np.zeros((3, 4), np.int8)
        size, executor = aclnn.aclnnGtTensorGetWorkspaceSize(x, y, out)
        assert not out.any()
        x[...] = make(3, 4)
        assert aclnn.aclnnGtTensor(np.empty(size, np.uint8), size, executor, None) == 0
        assert np.array_equal(out, x > y)
        with pytest.raises(og.AclnnError, match="executor has been used"):
            aclnn.aclnnGtTensor(np.empty(size, np.uint8), size, executor, None)


def shifted_comparison():
    x = np.array([5, 3, 2, 4, 1], np.float32)
    return x, *aclnn.aclnnInplaceGtTensorGetWorkspaceSize(x[1:], x[:-1])


def test_intermediates_live_in_the_workspace_and_stay_inside_it():
    for offset in range(1, 6):
        x, size, executor = shifted_comparison()
        memory = np.full(size + 16, 0xAB, np.uint8)
        aclnn.aclnnInplaceGtTensor(memory[offset : offset + size], size, executor, None)
        assert x.tolist() == [5, 0, 0, 1, 0]
        assert np.array([5, 3, 2, 4], np.float32).tobytes() in memory.tobytes()
        assert set(memory[:offset]) == set(memory[offset + size :]) == {0xAB}


def test_a_large_reduction_runs_in_the_workspace_it_asked_for():
    x, y, out = make(700, 1000), make(1000), np.zeros((), np.float32)
    for _ in range(5):
        size, executor = aclnn.aclnnL1LossGetWorkspaceSize(x, y, 1, out)
        aclnn.aclnnL1Loss(np.empty(size + 1, np.uint8)[1:], size, executor, None)
        np.testing.assert_allclose(out, np.abs(x - y).mean(dtype=np.float64), rtol=1e-6)
        out[...] = 0


def test_a_bad_workspace_is_refused_and_the_executor_stays_usable():
    x, size, executor = shifted_comparison()
    for workspace, stated, status, cause in [
        (np.empty(size, np.uint8), size - 1, 161002, "workspaceSize is"),
        (np.empty(size - 1, np.uint8), size, 161002, "workspace has"),
        (None, size, 161001, "workspace is null"),
        (np.empty(2 * size, np.uint8)[::2], size, 161002, "strided"),
    ]:
        with pytest.raises(og.AclnnError, match=cause) as caught:
            aclnn.aclnnInplaceGtTensor(workspace, stated, executor, None)
        assert caught.value.status == status
    assert x.tolist() == [5, 3, 2, 4, 1]
    aclnn.aclnnInplaceGtTensor(torch.empty(size, dtype=torch.uint8), size, executor, None)
    assert x.tolist() == [5, 0, 0, 1, 0]


def test_a_workspace_may_not_overlap_a_tensor():
    x = make(8)
    size, executor = aclnn.aclnnInplaceCumprodGetWorkspaceSize(x, 0)
    with pytest.raises(og.AclnnError, match="workspace overlaps input"):
        aclnn.aclnnInplaceCumprod(x.view(np.uint8), size, executor, None)


def test_an_executor_belongs_to_its_api():
    _, size, executor = shifted_comparison()
    with pytest.raises(og.AclnnError, match="expected one from aclnnCumprodGetWorkspaceSize"):
        aclnn.aclnnCumprod(np.empty(size, np.uint8), size, executor, None)
    with pytest.raises(og.AclnnError) as caught:
        aclnn.aclnnCumprod(None, 0, None, None)
    assert caught.value.status == 161001


def test_phase_1_checks_the_values_of_an_array_of_integers_every_time():
    x, out = make(3, 4), np.zeros((4, 3), np.float32)
    for _ in range(4):
        aclnn.aclnnPermuteGetWorkspaceSize(x, np.array([1, 0]), out)
    with pytest.raises(og.AclnnError):
        aclnn.aclnnPermuteGetWorkspaceSize(x, np.array([1, 7]), out)
