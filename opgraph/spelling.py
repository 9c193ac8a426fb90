"""What the user may have meant by a name that does not exist.

A wrong suggestion is worse than none, so names that merely share letters are not offered: a name
must be a slip of the fingers away, or be made of the same words.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

_OFFERED = 3
_LONGEST = 100  # no name is longer, so longer text is no misspelling of one
_ENDINGS = r"(?<=\w{3})(ation|ion|ing|ic|ies|y|ed|es|e|s|v\d)$"
_BY_WORDS = 3  # the rank from which two names only share words

Aliases = Iterable[tuple[str, str]]  # other words, each with a name that it stands for


def did_you_mean(given: object, names: Iterable[str], aliases: Aliases = ()) -> str:
    """The clause for an error's message, or nothing."""
    found = _related(str(given), names, aliases)[:_OFFERED]
    return f"; did you mean {' or '.join(found)}?" if found else ""


def unknown(what: str, given: object, names: Sequence[str], aliases: Aliases = ()) -> str:
    """The whole message for a name that is not among a few."""
    hint = did_you_mean(given, names, aliases)
    expected = f"{hint} Expected" if hint else "; expected"
    return f"unknown {what} {given!r}{expected} one of {', '.join(names)}"


def _related(given: str, names: Iterable[str], aliases: Aliases) -> list[str]:
    """The names that are related to `given` in the closest way that any is, shortest first."""
    if len(given) > _LONGEST or not (words := _words(given)):
        return []
    ranked = [
        (rank, len(name), name)
        for spelling, name in [*((name, name) for name in names), *aliases]
        if (rank := _rank(words, _words(spelling))) is not None
        and (rank < _BY_WORDS or spelling == name)
    ]
    ranked.sort()
    return list(dict.fromkeys(name for rank, _, name in ranked if rank == ranked[0][0]))


def _words(name: str) -> list[str]:
    words = [x.lower() for x in re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z\d]+|[^\W_]", name)]
    return words[1:] if words[:1] == ["aclnn"] else words  # which relates no two APIs


def _rank(given: list[str], known: list[str]) -> int | None:
    """How far apart two names are, from 0; None if they are unrelated."""
    typed, real = "".join(given), "".join(known)
    if typed == real or sorted(given) == sorted(known):
        return 0
    if _stem(typed) == _stem(real):
        return 1
    if slips := _slips(typed, real):
        return slips
    if len(typed) < 2:
        return None
    if set(given) <= set(known) or (len(typed) > 3 and real.startswith(typed)):
        return _BY_WORDS
    extends = given[: len(known)] == known and 2 * len(real) >= len(typed)
    misspelt = all(any(_is_word(x, y) for y in known) for x in given)
    return _BY_WORDS + 1 if extends or misspelt else None


def _is_word(typed: str, real: str) -> bool:
    """Only a long word of letters may be misspelt: float4 is not the float8 of float8_e5m2."""
    return typed == real or (len(typed) > 5 and typed.isalpha() and _slips(typed, real) > 0)


def _stem(name: str) -> str:
    return re.sub(_ENDINGS, "", name)


def _slips(typed: str, real: str) -> int:
    """The letters added, dropped, changed or swapped, if they are few enough; otherwise 0."""
    from rapidfuzz.distance import OSA  # only an error needs it

    slips = int(OSA.distance(typed, real))
    length = max(len(typed), len(real))
    if length <= 4 and len(typed) == len(real) and sorted(typed) != sorted(real):
        return 0  # one other letter makes a short name another name: gru and glu, svd and std
    if sum(map(str.isdigit, typed)) != sum(map(str.isdigit, real)):
        return 0  # float8 is no slip for float
    if length <= 5 and typed[0] != real[0] and sorted(typed) != sorted(real):
        return 0
    return slips if min(len(typed), len(real)) >= 3 and slips <= (1 if length < 10 else 2) else 0
