"""Refuse a Dockerfile whose exported file would not give what has just been checked."""

import json
import shlex

from patcher.engine.plan import Plan
from patcher.errors import PatchFailed
from patcher.export.contents import contents_of
from patcher.export.file import contents_in
from patcher.targets.target import ExportedFile


def refuse_stale(file: ExportedFile, plan: Plan, target: str, *, is_partial: bool) -> None:
    """Raise PatchFailed unless a file holds this plan, or more than a partial one."""
    held, wanted = contents_in(file.text), json.loads(json.dumps(contents_of(plan)))
    if held == wanted:
        return
    has_more = set(held.get("patches", ())) > set(wanted["patches"])
    if is_partial and has_more and wanted["versions"].items() <= held["versions"].items():
        return
    raise PatchFailed(
        f"The patches fit, but {file.where} runs a file that was exported for other patches or "
        "another build. Export it again, with the options of this check:\n"
        f"  patcher export {shlex.quote(file.name)} --target {shlex.quote(target)}"
    )
