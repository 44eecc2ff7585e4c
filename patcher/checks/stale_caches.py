"""vLLM's caches could go on serving code from before a user's patch."""

from collections.abc import Iterator

from patcher.checks.modules import Modules
from patcher.engine.outcome import Goal, Kind, Problem
from patcher.engine.plan import Plan
from patcher.engine.subjects import fact
from patcher.registry.patch import Edit
from patcher.registry.selection import CACHE_KEY

_FOLDERS_BY_EDIT = {
    "configuration": ("torch_compile_cache", "startup_plan"),
    "model-info": ("modelinfos",),
}
"""The folders of vLLM's cache that each edit of the `cache-key` patch keeps fresh."""


def stale_caches(plan: Plan) -> Iterator[Problem]:
    """Yield one problem if a user's patch changes vLLM and `cache-key` is not wholly in place."""
    changers: set[str] = set()
    edits_in_place: set[str] = set()
    for draft in plan.drafts.values():
        for block in draft.blocks:
            if block.patch == CACHE_KEY:
                edits_in_place.add(block.edit)
            elif draft.path.startswith("vllm/") and _is_selected_and_the_users(plan, block.patch):
                changers.add(block.patch)

    folders: list[str] = []
    for edit, its_folders in _FOLDERS_BY_EDIT.items():
        if edit not in edits_in_place:
            folders += its_folders
    if not changers or plan.target.package != "vllm":
        return
    # A release has a cache only if its code names the folder.
    modules = Modules(plan)
    folders = [folder for folder in folders if modules.upstream_matches(folder, folder)]
    if not folders:
        return

    cause, kind = "is left out", Kind.WARNING
    outcome = plan.by_id.get(CACHE_KEY)
    if outcome and outcome.goal is Goal.APPLY:
        cause = "does not fit"
        if CACHE_KEY not in plan.selection.companions:  # A companion stops no run.
            kind = Kind.DOUBT
    message = (
        f"vLLM's cache can hide your patches, because `{CACHE_KEY}` {cause}. After each change of "
        f"patches, delete {', '.join(folders)} in VLLM_CACHE_ROOT (by default ~/.cache/vllm)"
    )
    yield Problem(min(changers), kind, message, about=fact("the caches", *folders))


def drop_repeated_warnings(plan: Plan) -> None:
    """Leave it to `stale_caches` to warn of what a `cache-key` that nobody chose leaves out."""
    if CACHE_KEY not in plan.selection.companions:
        return
    outcome = plan.by_id[CACHE_KEY]
    for warning in list(outcome.warnings):
        if isinstance(warning.part, Edit) and warning.part.name in _FOLDERS_BY_EDIT:
            outcome.make_a_note_of(warning)


def _is_selected_and_the_users(plan: Plan, patch_id: str) -> bool:
    outcome = plan.by_id[patch_id]
    if outcome.goal is not Goal.APPLY or outcome.patch is None:
        return False
    return not outcome.patch.built_in
