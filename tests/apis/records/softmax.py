import torch

from tests.apis.harness import record
from tests.apis.records.reduce import along_an_axis

aten = torch.ops.aten


def rows(make):
    for x, dim, _ in along_an_axis()(make):
        yield x, dim
    yield make(5, 37, low=-300, high=300), -1


def with_gradients(**bounds):
    def samples(make):
        for x, dim, _ in along_an_axis(**bounds)(make):
            yield make.fitting(x.shape), x, dim

    return samples


def backward(function):
    return lambda grad, output, dim: function(grad, output, dim, grad.dtype)


record("aclnnSoftmax", torch.softmax, rows)
record("aclnnLogSoftmax", torch.log_softmax, rows)
record(
    "aclnnSoftmaxBackward",
    backward(aten._softmax_backward_data),
    with_gradients(low=0, high=0.2),
)
record(
    "aclnnLogSoftmaxBackward",
    backward(aten._log_softmax_backward_data),
    with_gradients(low=-8, high=-1),
)
