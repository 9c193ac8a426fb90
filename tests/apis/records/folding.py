from functools import partial

import torch

from tests.apis.harness import record

aten = torch.ops.aten


def images(make):
    """Images, a kernel size, dilation, padding and stride."""
    yield make(2, 3, 7, 9), (3, 3), (1, 1), (1, 1), (1, 1)
    yield make(2, 8, 7, layout="transposed"), (2, 3), (3, 1), (0, 2), (2, 4)
    yield make(0, 2, 4, 4), (2, 2), (1, 1), (0, 0), (2, 2)


def columns(make):
    for x, *geometry in images(make):
        shape = aten.im2col(torch.empty(x.shape, device="meta"), *geometry).shape
        yield (
            make.fitting(shape, layout="stepped" if x.ndim == 3 else "dense"),
            x.shape[-2:],
            *geometry,
        )


def unfolded(make):
    for shape, dim, size, step in ((5, 12), 1, 4, 2), ((9, 2, 3), 0, 2, 3), ((0, 5), 1, 2, 1):
        sizes = tuple(map(make.size, shape))
        windows = torch.empty(sizes, device="meta").unfold(dim, size, step).shape
        yield make.fitting(windows, layout="dense" if dim else "reversed"), sizes, dim, size, step


def padded(make, rank):
    for batch, padding in (
        ((2, 3), (1, 1, 0, 1, 1, 0)),  # which fits the sweep's smallest size
        ((2, 3), (2, 1, 0, 3, 1, 1)),
        ((2,), (-1, 3, 2, -2, 0, 1)),
        ((0, 2), (1,) * 6),
    ):
        x, padding = make(*batch, *(4, 5, 6)[-rank:]), padding[: 2 * rank]
        added = [sum(padding[2 * axis : 2 * axis + 2]) for axis in reversed(range(rank))]
        sizes = [size + more for size, more in zip(x.shape[-rank:], added, strict=True)]
        layout = "transposed" if len(batch) == 1 else "dense"
        yield make.fitting((*x.shape[:-rank], *sizes), layout=layout), x, padding


record("aclnnIm2col", aten.im2col, images, slack=0)
record("aclnnIm2colBackward", aten.col2im, columns)
record("aclnnUnfoldGrad", aten.unfold_backward, unfolded)
for kind in "Reflection", "Replication":
    for rank in 1, 2, 3:
        backward = getattr(aten, f"{kind.lower()}_pad{rank}d_backward")
        record(f"aclnn{kind}Pad{rank}dBackward", backward, partial(padded, rank=rank), slack=2)
