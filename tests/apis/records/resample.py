import re
from functools import partial

import torch

from opgraph.ir import dtypes as dt
from opgraph.lowering.registry import all_apis
from tests.apis.harness import record

aten = torch.ops.aten

# Sizes before and after, of which an API of lower rank takes the last.
MIXED, SCALED = ((4, 3, 11), (1, 3, 4)), ((2, 7, 6), (3, 4, 10))
SCALES = (1.75, 0.625, 1.75)
NEAREST = "Positions are computed in float32, also for float64."
NOT_FINITE = "A coordinate that is not finite gives what it gives in two dimensions."


def operator_of(api):
    stem = re.match(r"aclnnUpsample(\w+?\dd)(AA)?", api)
    name = stem[1].replace("Exact", "_exact").lower() + ("_aa" if stem[2] else "")
    name = f"_upsample_{name}" if stem[2] or "exact" in name else f"upsample_{name}"
    return getattr(aten, name + ("_backward" if is_backward(api) else "")).default


def is_backward(api):
    return "Backward" in api or "Grad" in api


def upsampled(api, *arguments):
    return operator_of(api)(*arguments)


def resizings(api, make):
    rank = int(re.search(r"\d", api)[0])
    takes_scales = api not in ("aclnnUpsampleNearest1d", "aclnnUpsampleNearest2d")

    def call(batch, sizes, align_corners=False, scales=None, **options):
        before, after = (each[-rank:] for each in sizes)
        corners = [] if "Nearest" in api else [align_corners]
        scales = scales[-rank:] if scales and takes_scales else ()
        if is_backward(api):
            return make(*batch, *after, **options), after, (*batch, *before), *corners, *scales
        return make(*batch, *before, **options), after, *corners, *scales

    # The sweep scales this sample, so its sizes follow from the tensor.
    x = make(2, 3, *(4, 6, 18)[-rank:])
    halves, doubles = (tuple(n * k // 2 for n in x.shape[2:]) for k in (1, 4))
    sizes = [x.shape[2:], (*x.shape[:2], *halves)] if is_backward(api) else [doubles]
    yield x, *sizes, *([] if "Nearest" in api else [False])
    yield call((1, 2), MIXED, True, layout="stepped")
    yield call((2, 1), SCALED, scales=SCALES)
    yield call((0, 2), MIXED)


for name in all_apis():
    if name.startswith("aclnnUpsample"):
        is_exact = "Nearest" in name and not is_backward(name)
        has_double = is_exact and dt.float64 in all_apis()[name].inputs[0].dtypes
        record(
            name,
            partial(upsampled, name),
            partial(resizings, name),
            slack=0 if is_exact else 16,
            difference=NEAREST if has_double else "",
        )


def samplings(rank, make):
    """Each mode with one padding. tests/apis/test_resample.py has every pair."""

    def call(batch, *options, layout="dense"):
        x = make(batch, 4, *(3, 4, 6)[-rank:], layout=layout)
        shape = (len(x), *[n + 1 for n in x.shape[2:]], rank)
        return x, make.fitting(shape, low=-1.6, high=1.6, layout=layout), *options

    yield call(5 - rank, 0, 0, False)
    yield call(1, 1, 1, True, layout="stepped")
    yield call(2, 2 if rank == 2 else 0, 2, False)
    yield call(0, 0, 0, False)


def sampling_gradients(rank, make):
    for x, grid, *options in samplings(rank, make):
        yield make.fitting((*x.shape[:2], *grid.shape[1:-1])), x, grid, *options, (True, True)


def affine_maps(make):
    batch, *sizes = map(make.size, (3, 2, 2))
    yield make.fitting((batch, 2, 3)), (batch, 1, *sizes), False
    yield make(2, 2, 3), (2, 3, 4, 19), True
    for align_corners in False, True:
        yield make(2, 3, 4, layout="stepped"), (2, 1, 2, 1, 3), align_corners


for rank in 2, 3:
    record(
        f"aclnnGridSampler{rank}D",
        torch.grid_sampler,
        partial(samplings, rank),
        slack=16,
        difference=NOT_FINITE if rank == 3 else "",
    )
    record(
        f"aclnnGridSampler{rank}DBackward",
        getattr(aten, f"grid_sampler_{rank}d_backward"),
        partial(sampling_gradients, rank),
        slack=64,
    )
record("aclnnAffineGrid", torch.affine_grid_generator, affine_maps, slack=4)
