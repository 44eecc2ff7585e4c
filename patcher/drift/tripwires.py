"""Diagnose a tripwire: is the new use of its text an old one, in code that has moved?"""

from collections.abc import Collection, Mapping

from patcher.drift.places import stem
from patcher.drift.result import Allowance, Diagnosis
from patcher.registry.patch import Tripwire


def diagnose_tripwire(
    tripwire: Tripwire, counts: Mapping[str, int], moves: Collection[tuple[str, str]]
) -> Diagnosis | None:
    """`moves` are the pairs of files between which the patch's edits have moved."""
    spare = {file: most - counts.get(file, 0) for file, most in tripwire.allow.items()}
    allowances = []
    for file, count in counts.items():
        if (excess := count - tripwire.allow.get(file, 0)) <= 0:
            continue
        # Only what one file has given up may go to another: the sum never grows.
        origins = (
            origin
            for origin, left in spare.items()
            if left >= excess and ((origin, file) in moves or stem(origin) == stem(file))
        )
        if (origin := next(origins, None)) is None:
            return None
        spare[origin] -= excess
        allowances.append(Allowance(file, count, origin))
    return Diagnosis(allowances=tuple(allowances))
