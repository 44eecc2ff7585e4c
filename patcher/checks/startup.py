"""A `.pth` file lies where Python reads it as it starts: in a site-packages folder."""

from collections.abc import Iterator

from patcher.engine.outcome import Goal, Kind, Problem
from patcher.engine.plan import Plan
from patcher.engine.subjects import fact
from patcher.engine.target import Home


def unread_pth_files(plan: Plan) -> Iterator[Problem]:
    home = plan.target.home()
    if home is Home.SITE_PACKAGES:
        return
    for path, draft in plan.drafts.items():
        if "/" in path or not path.endswith(".pth") or draft.lines is None:
            continue
        # An installer's folder may yet be copied into site-packages. A source tree will not be.
        is_final = home is Home.SOURCE_TREE
        kind = Kind.BAD_CODE if is_final else Kind.DOUBT
        about = fact("the folder", home.name)
        message = f"Python does not read {path} outside a site-packages folder"
        advice = "Give --target the venv or the Python that runs the server."
        for patch in sorted({block.patch for block in draft.blocks}):
            if plan.by_id[patch].goal is Goal.APPLY:
                yield Problem(patch, kind, message, (advice,), about=about, is_final=is_final)
