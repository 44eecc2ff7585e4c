"""A `.pth` file lies where Python reads it as it starts: in a site-packages folder."""

import os
from collections.abc import Iterator

from patcher.engine.outcome import Goal, Kind, Problem
from patcher.engine.plan import Plan
from patcher.targets.install.environment import Environment

_SITE_FOLDERS = ("site-packages", "dist-packages")


def unread_pth_files(plan: Plan) -> Iterator[Problem]:
    install = plan.target
    # Any other kind of target stands for packages that an installer puts in site-packages.
    if not isinstance(install, Environment):
        return
    folder = install.main.site
    if os.path.basename(install.disk.real_path(folder)) in _SITE_FOLDERS:
        return
    for path, draft in plan.drafts.items():
        if "/" in path or not path.endswith(".pth") or draft.lines is None:
            continue
        # An installer's folder may yet be copied into site-packages. A source tree will not be.
        kind = Kind.DOUBT if install.main.dist_info() else Kind.BAD_CODE
        message = f"Python does not read {path} outside a site-packages folder"
        advice = "Give --target the venv or the Python that runs the server."
        for patch in sorted({block.patch for block in draft.blocks}):
            if plan.by_id[patch].goal is Goal.APPLY:
                yield Problem(patch, kind, message, (advice,))
