"""Warn of a launch whose prefix cache could hold the wrong mamba states."""

from patcher.launch.rules import Launch


def vet(launch: Launch) -> None:
    # Without a flag, vLLM turns prefix caching on for some hybrid models.
    if launch.flags.switch("--enable-prefix-caching") is False:
        return
    # No flag says whether a launch is affected: a checkpoint can bring its own drafter, and other
    # layers can have a smaller block too. Most launches are not, so this is no refusal.
    if launch.left_out and launch.needed:
        launch.warn(
            "the patch is left out, and this vLLM is not proved free of the fault. If the model "
            "has mamba or linear-attention layers, a prefix-cache hit can restore the wrong state. "
            "Switch the patch on, or prefix caching off (--no-enable-prefix-caching)."
        )
