"""Trace and compile on first use."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from opgraph.driver.cache import Cache
from opgraph.driver.compiled import Compiled
from opgraph.ir.structure import leaves
from opgraph.lowering import arrays
from opgraph.lowering.overlap import place_arguments
from opgraph.lowering.tracing import ACTIVE, trace


def jit(function: Callable[..., Any], backend: str = "cpu") -> Callable[..., Any]:
    cache: Cache[Compiled] = Cache(256)

    @functools.wraps(function)
    def jitted(*args: Any) -> Any:
        if ACTIVE.get():
            return function(*args)
        given = [leaf for leaf in leaves(args) if arrays.is_tensor(leaf)]
        tensors = list(map(arrays.as_array, given))
        plain = repr([leaf for leaf in leaves(args) if not arrays.is_tensor(leaf)])
        places = place_arguments(tensors, range(len(tensors)))
        key = (plain, places, *[(x.dtype, x.shape, x.strides) for x in tensors])
        return cache.get(key, lambda: Compiled(trace(function, *args), backend))(*given)

    return jitted
