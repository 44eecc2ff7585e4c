"""Import every module that the patches change or add, and find the patch that has broken one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from patcher.authoring.source_folder import Files
from patcher.targets.target import title_of
from patcher.testing.lacks import Lacks
from patcher.testing.process import Failure, Runner
from patcher.testing.stacks import Stacks
from patcher.testing.verdict import Finding, Verdict


@dataclass
class Imports:
    """What became of the modules."""

    broken: dict[str, Finding] = field(default_factory=dict)
    """By the ID of the patch to blame."""
    untried: dict[str, Failure] = field(default_factory=dict)
    """The modules that fail here for a reason that is none of the patches'."""
    any_imported: bool = False


def modules_of(stacks: Stacks, patch_id: str) -> list[str]:
    """Return the modules that a patch changes or adds. A `__main__` is a program, and no module."""
    if not stacks.can_go_in(patch_id):
        return []
    modules = []
    for path in stacks.paths_of(patch_id):
        steps = path.removesuffix(".py").removesuffix("/__init__").split("/")
        if path.endswith(".py") and all(map(str.isidentifier, steps)) and steps[-1] != "__main__":
            modules.append(".".join(steps))
    return modules


class ImportCheck:
    """Imports all the modules with all the patches, as a server would.

    A process costs many seconds, so the patches are tried one by one only if that fails.
    """

    def __init__(self, stacks: Stacks, runner: Runner, lacks: Lacks) -> None:
        self._stacks = stacks
        self._runner = runner
        self._lacks = lacks
        self._package = stacks.bare.package
        self._modules = {patch_id: modules_of(stacks, patch_id) for patch_id in stacks.tested}

    def run(self) -> Imports:
        """Import the modules. Raise CannotRun if this Python cannot import the package at all."""
        changed = {module for modules in self._modules.values() for module in modules}
        modules = [self._package, *sorted(changed - {self._package})]
        failures = self._runner.imports(modules, self._stacks.together())
        found = Imports(any_imported=bool(changed - failures.keys()))
        if not failures:
            return found
        new_failures = self._caused_by_patches(failures, modules, {})
        found.untried = {name: why for name, why in failures.items() if name not in new_failures}
        if failure := found.untried.get(self._package):
            raise self._lacks.error(failure, title_of(self._package))
        if new_failures:
            found.broken = dict(self._blame(new_failures))
        return found

    def _caused_by_patches(
        self, failures: Mapping[str, Failure], modules: Sequence[str], without: Files
    ) -> dict[str, Failure]:
        """Return those of the failures that the code `without` does not have."""
        # An added module has no earlier form, so it is judged by the module in which it failed.
        witnesses = {}
        for module, failure in failures.items():
            if self._exists(module, without):
                witnesses[module] = module
            elif self._exists(failure.raised_in, without):
                witnesses[module] = failure.raised_in
        earlier = [module for module in modules if self._exists(module, without)]
        earlier = list(dict.fromkeys([*earlier, *witnesses.values()]))
        old_failures = self._runner.imports(earlier, without) if witnesses else {}

        caused = {}
        for module, failure in failures.items():
            if module in witnesses:
                is_excused = witnesses[module] in old_failures
            else:
                lacks = self._lacks
                is_excused = lacks.is_dependency(failure) or lacks.is_compiled_part(failure)
            if not is_excused:
                caused[module] = failure
        return caused

    def _exists(self, module: str, files: Files) -> bool:
        """Return whether the unpatched target, with these files, has a module's source."""
        stem = module.replace(".", "/")
        for path in (f"{stem}.py", f"{stem}/__init__.py"):
            if module and files.get(path, self._stacks.bare.read(path)) is not None:
                return True
        return False

    def _blame(self, failures: Mapping[str, Failure]) -> Iterator[tuple[str, Finding]]:
        """Yield each patch that breaks a module alone or, if none does, each that might."""
        going_in = list(filter(self._stacks.can_go_in, self._stacks.tested))
        if len(going_in) == 1:
            yield going_in[0], _finding(failures)
            return
        suspects = [name for name in going_in if failures.keys() & self._modules[name]] or going_in
        alone = {suspect: self._broken_by(suspect) for suspect in suspects}
        for suspect, own_failures in alone.items():
            if own_failures:
                yield suspect, _finding(own_failures)
            elif not any(alone.values()):
                yield suspect, _finding(failures, " beside the other patches")

    def _broken_by(self, patch_id: str) -> dict[str, Failure]:
        pair = self._stacks.pair(patch_id)
        modules = list(dict.fromkeys([self._package, *self._modules[patch_id]]))
        failures = self._runner.imports(modules, pair.with_patch)
        return self._caused_by_patches(failures, modules, pair.without)


def _finding(failures: Mapping[str, Failure], where: str = "") -> Finding:
    module, failure = next(iter(failures.items()))
    message = f"{module} cannot be imported with the patch{where}: {failure.message}"
    return Finding(Verdict.FAILED, message, failure.output)
