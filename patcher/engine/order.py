"""Put patches in layers by their declared order, and find the declarations that are broken."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from patcher.engine.outcome import Problem, State
from patcher.registry.patch import Selection


@dataclass(frozen=True)
class Order:
    layers: Mapping[str, int]
    on: Mapping[str, tuple[str, ...]]
    """The patches that each follows directly."""
    problems: Mapping[str, list[Problem]]

    def follows(self, upper: str, lower: str) -> bool:
        seen, stack = set(), list(self.on.get(upper, ()))
        while stack:
            if (patch := stack.pop()) not in seen:
                seen.add(patch)
                stack += self.on.get(patch, ())
        return lower in seen


def arrange(selection: Selection, kept: Mapping[str, tuple[int, tuple[str, ...]]]) -> Order:
    """`kept` gives the layer and the `on` of each patch that is in place and left alone."""
    selected = {patch.id: patch for patch in selection.selected}
    active = selected.keys() | kept.keys()
    problems: dict[str, list[Problem]] = defaultdict(list)

    def refuse(patch: str, message: str) -> None:
        problems[patch].append(Problem(State.CONFLICT, message))

    for patch in (*selection.selected, *selection.others):
        for missing in sorted(patch.requires - active) if patch.id in selected else ():
            refuse(patch.id, f"requires {missing}, which is neither selected nor in place")
        for rival in sorted(patch.conflicts & active) if patch.id in active else ():
            for one, other in ((patch.id, rival), (rival, patch.id)):
                if one in selected:
                    refuse(one, f"cannot be in place together with {other}")

    on = {patch.id: tuple(sorted(patch.follows & active)) for patch in selection.selected}
    layers = {patch: layer for patch, (layer, _) in kept.items()}
    while True:
        try:
            ordered = list(TopologicalSorter(on).static_order())
            break
        except CycleError as error:
            circle = error.args[1]
            for member in circle[1:]:
                refuse(member, f"the declared order is a circle: {' before '.join(circle)}")
                on[member] = ()
    for name in ordered:
        if name in on:
            layers[name] = max((layers[lower] + 1 for lower in on[name]), default=0)
    return Order(layers, {patch: lower for patch, (_, lower) in kept.items()} | on, problems)
