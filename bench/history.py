"""Anchors on real history: how many survive a bump, and where `rebase` puts those that do not.

    python -m bench.history [--seed N] [--each N] [OLD:NEW ...]

The diagnosis was tuned on even seeds. Odd ones, which share no file with them, are for reporting.
"""

import argparse
import gc
import random
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

from bench import samples
from bench.lineage import lineage
from bench.samples import Anchor, Case, Tree
from patcher.authoring.rebase_anchors import rebase_anchors
from patcher.authoring.stack import unchecked_plan
from patcher.authoring.toml_text import toml_table
from patcher.checks import checked_plan
from patcher.drift.adapt import adapted
from patcher.drift.candidates import Candidate
from patcher.drift.corpus import Corpus
from patcher.drift.search import diagnose_shapes
from patcher.engine.hunks import place_hunks
from patcher.engine.inventory import Inventory
from patcher.registry.load import parse_patch
from patcher.registry.patch import Hunk, Patch, Selection, Shape
from patcher.syntax.pattern import Pattern
from patcher.syntax.text import decode
from patcher.syntax.tree import same
from patcher.targets.releases.fetch import fetch_release
from patcher.targets.wheel import Release

PAIRS = [f"0.{old}.0:0.{new}.0" for old, new in pairwise(range(25, 36))]
SURVIVORS = 120
"""Anchors a pair, for survival."""
WHOLE_RUN = 10
"""One case in this many also goes through all of `rebase`: the new TOML, and both proofs."""
CONTEXT = 3
SEEDED = {"rename": samples.renamed, "argument": samples.argued, "deletion": samples.removed}

Tally = Counter[tuple[str, ...]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pairs", nargs="*", default=PAIRS, metavar="OLD:NEW")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--each", type=int, default=30, help="cases of each kind in a pair")
    options = parser.parse_args()
    gc.set_threshold(200_000)
    tally = Tally()
    for pair in options.pairs:
        old, new = (fetch_release(f"vllm=={version}") for version in pair.split(":"))
        tally += measure(old, new, options.seed, options.each)
        gc.collect()  # a spent corpus's cycles hold on to a whole release
        print(f"{pair} is done", file=sys.stderr)
    print("\n".join(report(tally)))


def measure(old: Release, new: Release, seed: int, each: int) -> Tally:
    rng, tally = random.Random(f"{seed} {old.location}"), Tally()
    before, after, history = Tree(old), Tree(new), lineage(old, new)
    anchors = list(islice(samples.anywhere(before, seed, rng), max(SURVIVORS, 2 * each)))
    for anchor in anchors:
        tally.update(("survives", way) for way in ("all", *survivals(anchor, before, after)))

    cases = {
        "moved": samples.moved(before, after, history, seed, rng),
        "deleted": samples.deleted(before, after, history, seed, rng),
    }
    for name, change in SEEDED.items():
        cases[f"seeded {name}"] = samples.seeded(before, anchors, change, rng)
    base, bumped = (Corpus(Inventory(release), 0, {}) for release in (old, new))
    for kind, stream in cases.items():
        for number, case in enumerate(
            sorted(islice(stream, each), key=lambda c: c.anchor.function)
        ):
            file, corpus = case.anchor.function.file, bumped
            if case.edited:
                corpus = Corpus(base.inventory, 0, {file: decode(file, case.edited)[0]})
            results = {}
            for mode, earlier in (("base", base), ("alone", None)):
                shape = shape_of(case.anchor)
                results[mode] = judged(case, diagnose_shapes(corpus, [shape], earlier).proposal)
                tally[kind, mode, results[mode]] += 1
                if results[mode] == "wrong":
                    print(f"wrong, {kind}, {mode}: {case.anchor.function}", file=sys.stderr)
            if results["base"] == "right" and number % WHOLE_RUN == 0:
                target = _with_file(old, file, case.edited) if case.edited else new
                tally["whole", str(is_proved(case.anchor, old, target))] += 1
    for name, number in (
        ("moved", len(history.moved)),
        ("dropped", len(history.dropped)),
        ("unclear", history.unclear),
    ):
        tally["functions", name] = number
    return tally


def survivals(anchor: Anchor, before: Tree, after: Tree) -> Iterator[str]:
    """The ways of pointing at the site that still find it, once, in the next release."""
    file, scope = anchor.function.file, anchor.function.scope
    old, new = before.source(file), after.source(file)
    if len(samples.sites_of(new, scope, anchor.text)) == 1:
        yield "anchor"
    first, stop = old.row(anchor.start), old.row(anchor.end) + 1

    # As its author would, quote whole lines, and more of them until the text is unique.
    texts = ("".join(old.lines[max(first - n, 0) : stop + n]) for n in range(len(old.lines)))
    if new.text.count(next(text for text in texts if old.text.count(text) == 1)) == 1:
        yield "exact text"

    rows = range(max(first - CONTEXT, 0), min(stop + CONTEXT, len(old.lines)))
    signed = [("-" if first <= row < stop else " ", old.lines[row].rstrip("\n")) for row in rows]
    signed.insert(stop - rows.start, ("+", "patched"))
    (spots,) = place_hunks(
        [Hunk(rows.start, tuple(signed))], [line.rstrip("\n") for line in new.lines]
    )
    if spots:  # `patch` takes the nearest of several
        yield "diff"


def patch_text(anchor: Anchor) -> str:
    """An edit whose new code repeats the site, so that it has to follow every change to it."""
    code = f"bool({anchor.text})" if anchor.is_expression else f"print()\n{anchor.text}"
    keys = vars(anchor.function) | {"find": anchor.text, "replace": code}
    return "format = 1\n" + toml_table("[[edit]]", keys)


def patch_of(anchor: Anchor) -> Patch:
    return parse_patch(patch_text(anchor), Path("sample/patch.toml"))


def shape_of(anchor: Anchor) -> Shape:
    return patch_of(anchor).edits[0].shapes[0]


def judged(case: Case, proposal: Candidate | None) -> str:
    """Right is the edit that would have been written for the site as it is now."""
    if proposal is None or proposal.shape is None:
        return "none"
    if case.heir is None:
        return "wrong"
    got, wanted = adapted(proposal.shape, proposal), shape_of(case.heir)
    assert isinstance(got.code, Pattern) and isinstance(wanted.code, Pattern)
    is_same = same(list(got.code.nodes), list(wanted.code.nodes))
    return "right" if is_same and (got.file, got.scope) == (wanted.file, wanted.scope) else "wrong"


def is_proved(anchor: Anchor, old: Release, new: Release) -> bool:
    patch = patch_of(anchor)
    plans = unchecked_plan(new, patch), unchecked_plan(old, patch)
    rebased = rebase_anchors(patch, patch_text(anchor), *plans)
    selection = Selection((rebased.patch,), type_check=False)
    on_new, on_old = (checked_plan(release, selection) for release in (new, old))
    if not on_new.ok:
        print(f"not proved: {anchor.function}: {on_new.outcomes[0].detail}", file=sys.stderr)
    return bool(rebased.steps) and on_new.ok and on_old.ok


def _with_file(release: Release, file: str, content: bytes) -> Release:
    held = {**release.contents.held, file: content}
    return Release(
        release.location, replace(release.contents, held=held), release.fetch_file, "vllm"
    )


def report(tally: Tally) -> Iterator[str]:
    def share(number: int, total: int) -> str:
        return f"{number} ({number / max(total, 1):.1%})"

    total = tally["survives", "all"]
    yield f"Of {total} anchors, still found in the next minor release:"
    for way in ("anchor", "exact text", "diff"):
        yield f"  {way:12}{share(tally['survives', way], total)}"
    yield ""
    yield "| Anchors | Cases | Restored | Wrong site | Restored, no base | Wrong site, no base |"
    yield "|---|---|---|---|---|---|"
    for kind in ("moved", "seeded rename", "seeded argument", "deleted", "seeded deletion"):
        total = sum(tally[kind, "base", result] for result in ("right", "wrong", "none"))
        cells = (
            share(tally[kind, mode, result], total)
            for mode in ("base", "alone")
            for result in ("right", "wrong")
        )
        yield f"| {kind} | {total} | {' | '.join(cells)} |"
    yield ""
    proved, failed = tally["whole", "True"], tally["whole", "False"]
    yield f"Through all of rebase: {proved} of {proved + failed} apply to both releases."
    counts = (f"{tally['functions', name]} {name}" for name in ("moved", "dropped", "unclear"))
    yield f"Functions that left their place, in all files: {', '.join(counts)}."


if __name__ == "__main__":
    main()
