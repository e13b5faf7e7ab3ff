"""Matching the column names that a caller knows to the ones that a file spells."""

from collections import defaultdict
from collections.abc import Callable, Iterable

_LOOSER_AND_LOOSER: tuple[Callable[[str], str], ...] = (
    str,
    lambda name: name.strip().casefold(),
    lambda name: "_".join(name.casefold().split()),
)


def match(wanted: Iterable[str], present: Iterable[str]) -> dict[str, str]:
    """Each wanted name's spelling among `present`, where there is just one."""
    found: dict[str, str] = {}
    unmatched, unclaimed = set(wanted), set(present)
    for loosen in _LOOSER_AND_LOOSER:
        alike: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, names in enumerate((unmatched, unclaimed)):
            for name in names:
                alike[loosen(name)][side].append(name)
        found |= {a[0]: b[0] for a, b in alike.values() if len(a) == len(b) == 1}
        unmatched -= found.keys()
        unclaimed -= set(found.values())
    return found
