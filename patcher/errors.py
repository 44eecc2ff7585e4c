"""The errors that users see: one base exception, and a kind for each exit code."""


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
