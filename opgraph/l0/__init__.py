"""The l0 primitives, by CANN's names: `l0.Greater`, or `l0.greater`."""

import importlib
import pkgutil

from opgraph.ir import PRIMITIVES, Primitive

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")


def __getattr__(name: str) -> Primitive:
    wanted = name.replace("_", "").lower()
    for known, primitive in PRIMITIVES.items():
        if known.lower() == wanted:
            return primitive
    raise AttributeError(f"there is no l0 primitive {name!r}")


def __dir__() -> list[str]:
    return sorted(PRIMITIVES)
