"""Put patches in layers by their declared order, and find the declarations that are broken."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from patcher.blocks.block import Block
from patcher.engine.outcome import Kind, Problem
from patcher.registry.patch import Selection


@dataclass(frozen=True)
class Order:
    layers: dict[str, int] = field(default_factory=dict)
    on: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each patch, the patches that it follows directly."""
    problems: list[Problem] = field(default_factory=list)

    def follows(self, upper: str, lower: str) -> bool:
        """Say whether one patch follows another, directly or through others."""
        seen = set()
        stack = list(self.on.get(upper, ()))
        while stack:
            patch = stack.pop()
            if patch not in seen:
                seen.add(patch)
                stack += self.on.get(patch, ())
        return lower in seen


def arrange(selection: Selection, kept: Iterable[Block]) -> Order:
    """Give each selected patch a layer. The patches of the `kept` blocks stay in theirs."""
    order = Order()
    for block in kept:
        order.layers[block.patch] = block.layer
        order.on[block.patch] = block.on
    present = {*order.layers, *(patch.id for patch in selection.selected)}
    order.problems.extend(_broken_declarations(selection, present))

    on = {patch.id: tuple(sorted(patch.follows & present)) for patch in selection.selected}
    for name in _lowest_first(on, order.problems):
        if name in on:
            order.layers[name] = max((order.layers[lower] + 1 for lower in on[name]), default=0)
    order.on.update(on)
    return order


def _broken_declarations(selection: Selection, present: Collection[str]) -> Iterator[Problem]:
    selected = {patch.id for patch in selection.selected}
    for patch in (*selection.selected, *selection.others):
        if patch.id not in present:
            continue
        if patch.id in selected:
            for missing in sorted(patch.requires.difference(present)):
                message = f"requires {missing}, which is neither selected nor in place"
                yield Problem(patch.id, Kind.CLASH, message)
        for rival in sorted(patch.conflicts.intersection(present)):
            for one, other in ((patch.id, rival), (rival, patch.id)):
                if one in selected:
                    yield Problem(one, Kind.CLASH, f"cannot be in place together with {other}")


def _lowest_first(on: dict[str, tuple[str, ...]], problems: list[Problem]) -> list[str]:
    """Sort the patches. Each circle in `on` is cut open, and added to `problems`."""
    while True:
        try:
            return list(TopologicalSorter(on).static_order())
        except CycleError as error:
            circle = error.args[1]
            message = f"the declared order is a circle: {' before '.join(circle)}"
            for member in circle[1:]:
                problems.append(Problem(member, Kind.CLASH, message))
                on[member] = ()
