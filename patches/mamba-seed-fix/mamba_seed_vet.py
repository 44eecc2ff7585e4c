"""Refuse to serve prefix-cache hits from the wrong mamba state."""

from patcher.launch.rules import Launch


def vet(launch: Launch) -> None:
    # Left to itself, vLLM turns prefix caching on for some hybrid models.
    caching_is_off = launch.flags.switch("--enable-prefix-caching") is False
    if not caching_is_off and launch.left_out and launch.needed:
        launch.refuse(
            "the patch is left out, and this vLLM is not proved free of the fault: a prefix-cache "
            "hit can restore the wrong mamba state. Switch the patch on, or prefix caching off "
            "(--no-enable-prefix-caching)."
        )
