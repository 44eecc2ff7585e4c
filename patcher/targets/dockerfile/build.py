"""Follow a Dockerfile's stages step by step, without running anything."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from patcher.errors import CannotRun
from patcher.targets.dockerfile.call import Patching, Run
from patcher.targets.dockerfile.changes import Files, Written
from patcher.targets.dockerfile.context import Context
from patcher.targets.dockerfile.copy_step import absolute, changes_of_copy, changes_of_mounts
from patcher.targets.dockerfile.instructions import Instruction, instructions_of
from patcher.targets.dockerfile.patterns import is_under, matching
from patcher.targets.dockerfile.script import follow_command
from patcher.targets.dockerfile.stages import Dockerfile, Stage
from patcher.targets.dockerfile.variables import expand
from patcher.targets.image import layer as entries
from patcher.targets.image.forms import image_named
from patcher.targets.image.install import search
from patcher.targets.image.manifest import Image, Process
from patcher.targets.image.overlay import Overlay
from patcher.targets.target import TargetOptions

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_DEFAULT_SHELL = ["/bin/sh", "-c"]
_ONLY_A_DOCUMENT = re.compile(r"<<-?\s*\S+")


@dataclass(frozen=True)
class State:
    """A stage after some of its steps."""

    image: Image | None
    """The image that it starts from. There is none for `scratch`."""
    files: Files
    process: Process
    variables: dict[str, str]
    """What a RUN sees: the values of ENV and of ARG. As in BuildKit, the later one counts."""
    patching: Patching | None = None

    @property
    def folder(self) -> str:
        return absolute(self.process.working_folder or "", "")

    def starting(self, **settings: object) -> "State":
        """Return this state with other settings for how a container starts."""
        return replace(self, process=self.process.model_copy(update=settings))


class Build:
    """The stages of one Dockerfile. Each is followed when its files are first needed."""

    def __init__(self, dockerfile: Dockerfile, options: TargetOptions) -> None:
        self.dockerfile = dockerfile
        self._options = options
        self._states: dict[Stage, State] = {}
        self._images: dict[str, Files] = {}

    def end_of(self, stage: Stage) -> State:
        """Return a stage as its last step leaves it."""
        if stage not in self._states:
            state = self.end_of(stage.parent) if stage.parent else self._start_of(stage)
            triggers = "\n".join(state.process.triggers or [])
            inherited = instructions_of(triggers, self.dockerfile.path, stage.start.line)
            state = state.starting(triggers=[])
            for step in *inherited, *stage.steps:
                state = self._after(step, state)
            self._states[stage] = state
        return self._states[stage]

    @cached_property
    def contexts(self) -> list[Context]:
        """Return the folders that may be the build's context, the likeliest first.

        That is the Dockerfile's folder or, as with `docker build -f`, the working folder. One that
        lacks more of what the Dockerfile copies is ruled out.
        """
        path = self.dockerfile.path
        folders = list(dict.fromkeys([path.absolute().parent, Path.cwd()]))
        contexts = [Context(folder, path) for folder in folders]
        copied = list(self._plain_sources())
        missing = []
        for context in contexts:
            disk = Overlay("", [context])
            missing.append(sum(not matching(source, disk) for source in copied))
        fewest = min(missing)
        likely = [each for each, count in zip(contexts, missing, strict=True) if count == fewest]
        # A working folder that is not above the Dockerfile counts only where it alone fits best.
        return likely if Path.cwd() in folders[0].parents else likely[:1]

    @cached_property
    def _context_files(self) -> Files:
        return Files(Overlay(f"the context {self.contexts[0].folder}", self.contexts))

    def _plain_sources(self) -> Iterator[str]:
        for stage in self.dockerfile.stages:
            for step in stage.steps:
                if step.keyword in ("COPY", "ADD") and not step.values_of("--from"):
                    yield from (
                        absolute(word, "") for word in (step.json_words() or step.words())[:-1]
                    )

    def _start_of(self, stage: Stage) -> State:
        name, platform = self.dockerfile.image_of(stage)
        if name == "scratch":
            process = Process.model_validate({"Env": [f"PATH={_DEFAULT_PATH}"]})
            return State(None, Files(Overlay("scratch")), process, process.variables)
        try:
            image = image_named(name, platform or self._options.platform)
            base = Overlay.of(image)
            # Steps are followed on the layers down to the install. Any layer may have a checkout.
            search(base, image.process, "", self._options.package)
            steps = [step for each in self.dockerfile.stages for step in each.steps]
            if any(step.keyword == "ENV" and "PYTHONPATH" in step.arguments for step in steps):
                while base.read_next_layer():
                    pass
        except CannotRun as error:
            raise stage.start.error(str(error)) from error
        variables = {"PATH": _DEFAULT_PATH} | image.process.variables
        return State(image, Files(base), image.process, variables)

    def _files_of(self, step: Instruction, name: str | None, path: str) -> Files:
        """Return the files that a `--from` names, or with none the context's."""
        if name is None:
            return self._context_files
        if source := self.dockerfile.stage_named(name):
            if source.start.line >= step.line or step in source.steps:
                raise step.error(f"the stage {name} must end above the one that copies from it.")
            return self.end_of(source).files.having(path)
        try:
            if name not in self._images:
                self._images[name] = Files(Overlay.of(image_named(name, self._options.platform)))
            return self._images[name].having(path)
        except CannotRun as error:
            raise step.error(str(error)) from error

    def _after(self, step: Instruction, state: State) -> State:
        def sources(name: str | None, path: str) -> Files:
            return self._files_of(step, name, path)

        files = state.files
        if step.keyword == "ARG":
            declared = self.dockerfile.declared_by(step, state.variables)
            return replace(state, variables=state.variables | declared)
        if step.keyword == "ENV":
            values = _set_by(step, state.variables)
            settings = [
                f"{name}={value}" for name, value in (state.process.variables | values).items()
            ]
            return replace(state.starting(env=settings), variables=state.variables | values)
        if step.keyword == "WORKDIR":
            folder = absolute(expand(step.arguments, state.variables, step), state.folder)
            real = files.resolved(folder)
            files = files.after(Written(step, real, {real: entries.FOLDER}))
            return replace(state.starting(working_folder=folder), files=files)
        if step.keyword in ("COPY", "ADD"):
            for change in changes_of_copy(step, files, state.variables, state.folder, sources):
                files = files.after(change)
            return replace(state, files=files)
        if step.keyword == "RUN":
            mounts = list(changes_of_mounts(step, files, state.variables, state.folder, sources))
            return self._after_run(step, state, Files(files.base, [*files.changes, *mounts]))
        if step.keyword == "SHELL":
            return state.starting(shell=step.json_words())
        if step.keyword == "ONBUILD":
            return state.starting(triggers=[*(state.process.triggers or []), step.body])
        if step.keyword == "CMD":
            return state.starting(command=_command_of(step, state))
        if step.keyword == "ENTRYPOINT":
            return state.starting(entrypoint=_command_of(step, state))
        return state

    def _after_run(self, step: Instruction, state: State, mounted: Files) -> State:
        """Follow a RUN. `mounted` are the stage's files with the step's mounts."""
        base_variables = state.image.process.variables if state.image else {}
        run = Run(step, mounted, self._options, state.patching, base_variables)
        follow_command(run, _command_of(step, state), state.variables, state.folder)
        # What is written into a mount goes with it.
        mounts = [change.path for change in mounted.changes[len(state.files.changes) :]]
        kept = []
        for change in run.files.changes[len(mounted.changes) :]:
            if not any(is_under(change.path, mount) for mount in mounts):
                kept.append(change)
        files = state.files
        if kept:
            files = Files(files.base, [*files.changes, *kept])
        return replace(state, files=files, patching=run.patching)


def _set_by(step: Instruction, variables: dict[str, str]) -> dict[str, str]:
    """Return the values that an ENV sets. None of them sees another of the same ENV."""
    words = step.words()
    pairs = [word.partition("=") for word in words]
    if len(words) > 1 and "=" not in words[0]:
        pairs = [(words[0], "=", step.arguments.removeprefix(words[0]).strip())]
    if not pairs or not all(name and sign for name, sign, _ in pairs):
        raise step.error("write this as ENV NAME=VALUE…, with quotes around a value with spaces.")
    return {expand(name, variables, step): expand(text, variables, step) for name, _, text in pairs}


def _command_of(step: Instruction, state: State) -> Sequence[str]:
    """Return the program and the arguments that a RUN, a CMD or an ENTRYPOINT starts."""
    if words := step.json_words():
        return words
    shell = state.process.shell or _DEFAULT_SHELL
    if len(step.documents) != 1 or not _ONLY_A_DOCUMENT.fullmatch(step.arguments):
        return [*shell, step.body]
    script = step.documents[0].text
    if not script.startswith("#!"):
        return [*shell, script]
    return [*script[2:].partition("\n")[0].split(), "-c", script]
