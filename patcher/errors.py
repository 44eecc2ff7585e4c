"""The errors that users see: one base exception, and a kind for each exit code."""

from collections.abc import Iterable


class PatcherError(Exception):
    """A failure whose message names the cause and the next step."""

    exit_code = 2


class CannotRun(PatcherError):
    """Bad usage, a bad patch file or parameter, no vLLM, or an I/O error."""


class PatchFailed(PatcherError):
    """A patch does not fit its target."""

    exit_code = 1


class LaunchRefused(PatcherError):
    """`patcher run` will not start the command. No server uses this exit code."""

    exit_code = 97


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest known name, or "" if none is near."""
    from difflib import get_close_matches

    near = get_close_matches(name.lower(), sorted(known), n=1, cutoff=0.5)
    if near:
        return f" Did you mean `{near[0]}`?"
    return ""
