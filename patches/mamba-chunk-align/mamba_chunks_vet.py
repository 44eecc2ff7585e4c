"""Warn of a launch whose prefix cache could hold the wrong mamba states."""

from patcher.launch.rules import Launch

DRAFTER_FLAGS = (
    "--speculative-config",
    "--speculative-config.method",
    "--speculative-config.model",
    "-sc.method",
    "-sc.model",
    "--spec-method",
    "--spec-model",
)


def vet(launch: Launch) -> None:
    # Without a flag, vLLM turns prefix caching on for some hybrid models.
    if launch.flags.switch("--enable-prefix-caching") is False:
        return
    has_drafter = any(launch.flags.value(flag) for flag in DRAFTER_FLAGS)
    if has_drafter and launch.left_out and launch.needed:
        launch.warn(
            "the patch is left out, and this launch has a drafter. If the model has mamba or "
            "linear-attention layers, a prefix-cache hit can restore the wrong state. Enable the "
            "patch, or turn prefix caching off (--no-enable-prefix-caching)."
        )
