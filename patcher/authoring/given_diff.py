"""Read the diff that `patcher new` is given, from a file or an address, and keep it as a diff."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from patcher.authoring.new_patch import NewPatch, own_outcome, plan_as_author
from patcher.authoring.patch_folder import readme_of
from patcher.authoring.toml_text import Value, toml_table
from patcher.authoring.wanted import Wanted, problems_of
from patcher.engine.outcome import State
from patcher.errors import PatchFailed
from patcher.registry.answers import answered
from patcher.registry.diff import parse_diff
from patcher.registry.load import PATCH_FILE, parse_patch, with_diff
from patcher.registry.patch import Patch, Selection
from patcher.registry.textfile import FORMAT, decode, read_text
from patcher.targets.network import without_secrets


@dataclass(frozen=True)
class GivenDiff:
    name: str
    """Its file, or its address without a login or a query."""
    text: str
    origin: str = ""

    def as_patch(self, exclude: Sequence[str], package: str) -> Patch:
        """Return the diff as a patch, to plan with."""
        # Errors name the diff by a path, which would garble the `//` of an address.
        path = Path(self.name.rpartition("://")[2])
        patch = with_diff(Patch("diff", path), parse_diff(self.text, path, exclude, package))
        return replace(patch, origin=self.origin or patch.origin)


def read_given_diff(spec: str, package: str) -> GivenDiff:
    """Return the diff in a file, at an address, or of the pull request at an address."""
    if not re.match("https?://", spec, re.IGNORECASE):
        return GivenDiff(spec, read_text(Path(spec)))
    from patcher.authoring.download import download_diff

    origin = without_secrets(spec).partition("#")[0]
    return GivenDiff(origin, decode(download_diff(spec, package), Path(origin)), origin)


def kept_diff(
    patch_id: str, diff: GivenDiff, wanted: Wanted, exclude: Sequence[str], *, type_check: bool
) -> NewPatch:
    """Return a patch that is the diff itself. It is a folder only if it needs a `patch.toml`."""
    name = f"{patch_id}.diff"
    text = diff.text
    if diff.origin:
        text = f"Origin: {diff.origin}\n\n{text}"
    files = {name: text.encode()}
    keys: dict[str, Value] = {}
    if exclude:
        keys["exclude"] = exclude
    if not type_check:
        keys["type_check"] = False

    package = wanted.base.package
    if keys:
        toml = toml_table("", {"format": FORMAT, "diff": name, **keys})
        files |= {PATCH_FILE: toml.encode(), "README.md": readme_of(patch_id, wanted.base)}
        patch = parse_patch(toml, Path(patch_id, PATCH_FILE), package=package, files=files)
    else:
        patch = parse_patch(text, Path(name), package=package)
    on_base, answers = plan_as_author(wanted.base, Selection((patch,)), patch_id)
    if not on_base.ok:
        lines = "".join(f"  {problem}\n" for problem in problems_of(on_base))
        raise PatchFailed(f"{diff.name} fails a check:\n{lines}Nothing was written.")
    changed = [path for path, draft in on_base.drafts.items() if draft.blocks]
    ways = dict.fromkeys(sorted(changed), "diff")
    return NewPatch(
        answered(patch, answers), files, ways, own_outcome(on_base), State.UPSTREAM, answers
    )
