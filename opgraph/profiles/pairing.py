"""Tells which source line of an edited program was which before, though the lines have moved."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence

from opgraph.ascend import Kernel
from opgraph.ascend.model.results import Place
from opgraph.profiles.rows import Numbering
from opgraph.profiles.search import matches

Code = Mapping[Place, str]  # the text of each line, where it is known


def pair_lines(
    old: Sequence[Kernel], new: Sequence[Kernel], old_code: Code, new_code: Code
) -> dict[Place, Place]:
    """The old line for each new one that has one.

    The two programs' kernels are aligned, and lines pair by how many kernels they share. Kernels
    must at first have the same line of code too, then the same tensors, and at last only their op.
    """
    keys: list[Callable[[Kernel, Code], Hashable]] = [
        lambda kernel, code: (kernel.op, code[kernel.place]) if code.get(kernel.place) else kernel,
        lambda kernel, _: (kernel.name, kernel.inputs, kernel.outputs),
        lambda kernel, _: kernel.op,
    ]
    pairs: dict[Place, Place] = {}
    paired_old: set[Place] = set()
    for key in keys:
        letters = Numbering[Hashable]()
        before = "".join(chr(letters[key(kernel, old_code)]) for kernel in old)
        after = "".join(chr(letters[key(kernel, new_code)]) for kernel in new)
        shared = Counter((old[i].place, new[j].place) for i, j in matches(before, after).T)
        for (was, now), _ in shared.most_common():
            if was not in paired_old and now not in pairs:
                pairs[now] = was
                paired_old.add(was)
        old = [kernel for kernel in old if kernel.place not in paired_old]
        new = [kernel for kernel in new if kernel.place not in pairs]
    return pairs | {place: place for place in {x.place for x in old} & {x.place for x in new}}
