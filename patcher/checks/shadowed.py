"""A patched file is the one that Python imports, and not one that a package or a binary hides."""

from collections.abc import Iterator

from patcher.checks.modules import Modules
from patcher.engine.outcome import Goal, Kind, Problem
from patcher.engine.plan import Plan
from patcher.syntax.text import is_python


def shadowed_files(plan: Plan) -> Iterator[Problem]:
    modules = Modules(plan)
    for path, draft in plan.drafts.items():
        if not (draft.blocks and is_python(path)) or draft.lines is None:
            continue
        winner = _imported_instead(path, modules)
        if winner is None:
            continue
        patches = {block.patch for block in draft.blocks}
        if winner in plan.drafts:
            patches -= {block.patch for block in plan.drafts[winner].blocks}
        for patch in sorted(patches):
            if plan.by_id[patch].goal is Goal.APPLY:
                message = f"Python never runs {path}, since it imports {winner} instead"
                advice = "Patch the file that is imported or, if that one is left over, remove it."
                yield Problem(patch, Kind.BAD_CODE, message, (advice,), file=path, is_final=True)


def _imported_instead(path: str, modules: Modules) -> str | None:
    """Return the file that hides a source.

    Python prefers a package to an extension module, that to a source, and that to a plain folder.
    """
    stem = path.removesuffix(".py")
    if modules.exists(f"{stem}/__init__.py"):
        return f"{stem}/__init__.py"
    if extension := modules.extension_of(stem):
        return extension
    while "/" in (stem := stem.rpartition("/")[0]):
        if modules.exists(f"{stem}/__init__.py"):
            continue
        if hiding := modules.extension_of(stem) or modules.file_of(stem):
            return hiding
    return None
