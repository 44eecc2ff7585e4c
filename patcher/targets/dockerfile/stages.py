"""The stages of a Dockerfile, and choosing the one to check."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from patcher.errors import CannotRun
from patcher.registry.textfile import read_text
from patcher.targets.dockerfile.instructions import Instruction, instructions_of
from patcher.targets.dockerfile.variables import build_arguments, expand, platform_variables
from patcher.targets.progress import note
from patcher.targets.target import TargetOptions

_PATCHER = r"""\bpatcher(?:[=@][\w.]+)?["',\s]+"""
_APPLIES = re.compile(rf"{_PATCHER}apply\b")
_SERVES = re.compile(rf"{_PATCHER}(apply|run)\b")
_PLAIN_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_INCOMPLETE_NAME = re.compile(r"^$|^[/:]|//|[/:@]$|:v?(-|$)")
_KNOWN_TO_BUILDERS = re.compile(r"BUILDKIT_\w+|SOURCE_DATE_EPOCH|\w+_PROXY", re.IGNORECASE)


@dataclass(eq=False)
class Stage:
    name: str
    """The name after AS in lower case, or else the stage's number."""
    start: Instruction
    base: str
    parent: "Stage | None"
    """The earlier stage that `base` names, if it names no image."""
    steps: list[Instruction] = field(default_factory=list)

    def lineage(self) -> Iterator["Stage"]:
        """Yield this stage, and each that it starts from."""
        stage: Stage | None = self
        while stage:
            yield stage
            stage = stage.parent

    def applying_step(self) -> Instruction | None:
        """Return the first RUN that speaks of `patcher apply`."""
        runs = (step for step in self.steps if step.keyword == "RUN")
        return next((step for step in runs if _APPLIES.search(step.body)), None)

    def starts_patcher(self) -> bool:
        """Return whether a container of this stage starts with patcher."""
        starts = (step for step in self.steps if step.keyword in ("CMD", "ENTRYPOINT"))
        return any(_SERVES.search(step.body) for step in starts)


class Dockerfile:
    def __init__(self, path: Path, options: TargetOptions) -> None:
        self.path = path
        self.given = build_arguments(options.build_args)
        self.arguments = platform_variables(options.platform)
        """The values of the ARGs before the first FROM."""
        self.stages: list[Stage] = []
        instructions = instructions_of(read_text(path), path)
        declared = set(self.arguments)
        for step in instructions:
            if step.keyword == "ARG":
                declared.update(word.partition("=")[0] for word in step.words())
            if step.keyword == "FROM":
                self.stages.append(self._stage(step))
            elif self.stages:
                self.stages[-1].steps.append(step)
            elif step.keyword == "ARG":
                self.arguments |= self.declared_by(step, self.arguments)
            else:
                raise step.error("there is no FROM line above this. Only ARG may come before one.")
        if not self.stages:
            raise CannotRun(f"{path} has no FROM line. Name a Dockerfile, or the image itself.")
        for name in sorted(self.given.keys() - declared):
            if not _KNOWN_TO_BUILDERS.fullmatch(name):
                note(f"Warning: {path} has no ARG {name}, so --build-arg {name} changes nothing.")

    def declared_by(self, step: Instruction, variables: Mapping[str, str]) -> dict[str, str]:
        """Return the values that an ARG sets."""
        values: dict[str, str] = {}
        for word in step.words():
            name, has_default, default = word.partition("=")
            if name in self.given:
                values[name] = self.given[name]
            elif has_default:
                values[name] = expand(default, {**variables, **values}, step)
            elif name in self.arguments:
                values[name] = self.arguments[name]
        return values

    def stage_named(self, name: str) -> Stage | None:
        """Return the stage that a name or a number stands for."""
        for number, stage in reversed(list(enumerate(self.stages))):
            if name.lower() in (stage.name, str(number)):
                return stage
        return None

    def chosen_stage(self, name: str | None) -> Stage:
        """Return the named stage, else the one that runs patcher, else the last."""
        if name is not None:
            if stage := self.stage_named(name):
                return stage
            raise CannotRun(f"{self.path} has no stage {name}. It has {_listed(self.stages)}.")
        patching = [each for each in self.stages if each.applying_step() or each.starts_patcher()]
        if len(patching) > 1:
            raise CannotRun(
                f"{self.path} runs patcher in several stages: {_listed(patching)}. "
                "Choose one with --stage NAME."
            )
        # A later stage that builds on the patched one may still replace what was patched.
        if not patching or patching[0] in self.stages[-1].lineage():
            return self.stages[-1]
        return patching[0]

    def image_of(self, stage: Stage) -> tuple[str, str | None]:
        """Return the image that a stage starts from, and the platform that its FROM asks for."""
        step = stage.start
        for bare, braced in _PLAIN_VARIABLE.findall(step.words()[0]):
            name = bare or braced
            # A variable with no value is empty, which suits a prefix but not a whole tag.
            if name not in self.arguments and _INCOMPLETE_NAME.search(stage.base):
                raise step.error(
                    f"{name} has no value. Give --build-arg {name}=VALUE, "
                    "or a default in an ARG before the first FROM."
                )
        platforms = [expand(each, self.arguments, step) for each in step.values_of("--platform")]
        return stage.base, next(iter(platforms), None)

    def _stage(self, step: Instruction) -> Stage:
        words = step.words()
        if len(words) != 1 and (len(words) != 3 or words[1].upper() != "AS"):
            raise step.error("write this as FROM IMAGE, or FROM IMAGE AS NAME.")
        name = words[2].lower() if len(words) == 3 else str(len(self.stages))
        base = expand(words[0], self.arguments, step)
        return Stage(name, step, base, self.stage_named(base))


def _listed(stages: Sequence[Stage]) -> str:
    return ", ".join(f"{stage.name} (line {stage.start.line})" for stage in stages)
