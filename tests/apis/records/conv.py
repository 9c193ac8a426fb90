import torch
from torch.nn import functional

from tests.apis.harness import record
from tests.apis.records.matmul import CUBE, SLACK, with_specials


def convolutions(make):
    """Input, weight, bias, stride, padding, dilation, transposed, output padding and groups."""

    def call(x, weight, bias, stride, padding, dilation, extra=None, groups=1):
        transposed = extra is not None
        return x, weight, bias, stride, padding, dilation, transposed, extra or stride, groups

    yield call(make(2, 3, 7, 9), make(4, 3, 3, 2), make(4), (2, 1), (1, 2), (1, 2))
    yield call(
        make(2, 5, 3, 4, layout="transposed"), make(3, 5, 1, 1), None, (1, 1), (0, 0), (1, 1)
    )
    yield call(with_specials(make, 2, 4, 9), make(6, 2, 3), None, (2,), (1,), (1,), groups=2)
    yield call(make(1, 2, 3, 4, 5), make(2, 2, 2, 2, 2), make(2), (1, 2, 1), (0, 1, 0), (1, 1, 1))
    yield call(make(0, 2, 3, 3), make(4, 2, 3, 3), make(4), (1, 1), (0, 0), (1, 1))
    weight = make(4, 3, 3, 2, layout="reversed")
    yield call(make(2, 4, 3, 5), weight, make(6), (2, 3), (1, 0), (2, 1), (1, 2), groups=2)
    yield call(with_specials(make, 1, 2, 5), make(2, 3, 2), None, (2,), (0,), (1,), (0,))


def depthwise(make):
    yield make(2, 3, 7, 19), make(3, 1, 3, 3), (3, 3), make(3), (1, 1), (1, 1), (1, 1)
    yield make(1, 2, 7, 6, layout="stepped"), make(4, 1, 2, 3), (2, 3), None, (2, 1), (0, 2), (2, 1)
    yield with_specials(make, 1, 2, 4, 4), make(2, 1, 2, 2), (2, 2), None, (1, 1), (0, 0), (1, 1)
    yield make(0, 2, 4, 4), make(2, 1, 2, 2), (2, 2), None, (1, 1), (0, 0), (1, 1)


def conv_depthwise2d(x, weight, _kernel, *others):
    return functional.conv2d(x, weight, *others, groups=x.shape[1])


record("aclnnConvolution", torch.convolution, convolutions, slack=SLACK, difference=CUBE)
record("aclnnConvDepthwise2d", conv_depthwise2d, depthwise, slack=SLACK, difference=CUBE)
