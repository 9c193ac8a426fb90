"""Run a fused function over the blocks of a Dask array, in worker processes."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import opgraph as og
from opgraph import aclnn


@og.jit
def normalize_rows(block):
    return block * aclnn.rsqrt(aclnn.reduce_sum(block * block, [1], True))


def main():
    # For data beyond one machine, give Client the address of a scheduler instead.
    cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster):
        points = da.random.default_rng(0).random((10_000, 64), np.float32, chunks=(1_500, 64))
        unit = points.map_blocks(normalize_rows, meta=np.empty((0, 0), np.float32))
        lengths = da.linalg.norm(unit, axis=1).compute()
    np.testing.assert_allclose(lengths, 1, rtol=1e-6)
    print(f"{len(lengths)} rows have length 1")


if __name__ == "__main__":
    main()
