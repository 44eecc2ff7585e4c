"""The note of which paths a run is changing, kept until it has cleaned up after itself."""

import json
import os
from collections.abc import Sequence

from patcher.errors import CannotRun
from patcher.targets.installed import SCRATCH_PREFIX, Install
from patcher.targets.reading import text_of
from patcher.targets.swap import sync_folder

_FORMAT = 1


def journal_of(install: Install) -> str:
    return os.path.join(install.location, f"{SCRATCH_PREFIX}journal")


def noted_paths(journal: str) -> set[str]:
    """The paths of every run that did not finish."""
    paths: set[str] = set()
    for line in text_of(journal).splitlines():
        try:
            entry = json.loads(line)
        except ValueError:
            continue  # Its run died while writing this line, before it touched anything else.
        if not (isinstance(entry, dict) and entry.get("format") == _FORMAT and "paths" in entry):
            raise CannotRun(
                f"{journal} is from an unfinished run of another version of patcher. "
                "Finish it with that version."
            )
        paths.update(entry["paths"])
    return paths


def note_paths(journal: str, paths: Sequence[str]) -> None:
    """Add a line, which leaves those of earlier runs whole whatever happens."""
    with open(journal, "a", encoding="ascii") as stream:
        stream.write("\n" + json.dumps({"format": _FORMAT, "paths": paths}))
        stream.flush()
        os.fsync(stream.fileno())
    sync_folder(os.path.dirname(journal))
