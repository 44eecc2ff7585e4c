"""Find the installed file that each part of a diff is about.

A diff may be made in a repository, in site-packages, inside a package or beside one file. Its root
is the installed folder that its paths are relative to, and only a target can show which that is.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from posixpath import dirname

from patcher.engine.hunks import place_hunks
from patcher.engine.inventory import Inventory
from patcher.errors import CannotRun
from patcher.registry.patch import FileDiff, Patch
from patcher.registry.paths import is_repository_only, is_target_path, may_be_in_package
from patcher.syntax.text import without_ends

_COMPILED = frozenset({"csrc", "cmake", "rust", "CMakeLists.txt"})
_BUILD_SCRIPTS = frozenset({"setup.py", "conftest.py", "noxfile.py"})
_RUN_AT_START = frozenset({"sitecustomize.py", "usercustomize.py"})


def place_diffs(patch: Patch, inventory: Inventory) -> Patch:
    """Return the patch with the installed path in each part of its diff."""
    if not (patch.diffs or patch.outside):
        return patch
    return _Placer(patch, inventory).place()


@dataclass(frozen=True)
class _Placer:
    patch: Patch
    inventory: Inventory

    @property
    def package(self) -> str:
        return self.inventory.target.package

    def place(self) -> Patch:
        patch = self.patch
        parts = patch.diffs + patch.outside
        if patch.root is not None:
            return self.finish({part: part for part in patch.diffs})
        if placed := self.inside_main_package(parts):
            return self.finish(placed)

        placed = {}
        strays = defaultdict(list)
        for part in patch.diffs:
            if self.is_in_place(part) or self.is_package(_top(part)):
                placed[part] = part
            else:
                strays[_top(part)].append(part)
        for folder, group in strays.items():
            placed |= self.place_strays(folder, group)
        for part in patch.outside:
            if self.is_installed_after_all(part):
                placed[part] = part
        return self.finish(placed)

    def finish(self, placed: dict[FileDiff, FileDiff]) -> Patch:
        """Return the patch with the parts that are installed, each given with its placed form."""
        patch = self.patch
        if not placed:
            raise CannotRun(
                f"{patch.path} changes no installed file: it only touches "
                f"{', '.join(patch.skipped[:3])}. {_SAY_ROOT}"
            )
        diffs = []
        roots = set()
        for part, moved in placed.items():
            if part.refusal:
                raise CannotRun(part.refusal)
            if not is_target_path(moved.file):
                raise CannotRun(
                    f"{patch.path}: {moved.file} is in no package. "
                    f"Name it in `exclude`, or say where it is. {_SAY_ROOT}"
                )
            self.refuse_change_of_packages(moved)
            if moved.file != part.file and moved.file.endswith(part.file):
                roots.add(moved.file.removesuffix(part.file))
            diffs.append(self.with_existing_name(moved))
        used = {part.file for part in placed}
        return replace(
            patch,
            diffs=tuple(diffs),
            outside=(),
            skipped=tuple(path for path in patch.skipped if path not in used),
            inferred_roots=tuple(sorted(roots)),
        )

    def refuse_change_of_packages(self, part: FileDiff) -> None:
        """Refuse to make or to delete a whole package, since no later run would find it."""
        top, _, rest = part.file.partition("/")
        if part.kind in ("delete", "drop") and rest == "__init__.py":
            raise CannotRun(
                f"{self.patch.path} deletes {part.file}, and with it the package. "
                "If the diff was made against an empty or wrong folder, make it again."
            )
        if rest and self.is_all_new(top) and not self.is_package(top):
            raise CannotRun(
                f"{self.patch.path} adds {part.file}, but there is no package `{top}`. {_SAY_ROOT}"
            )

    def is_all_new(self, folder: str) -> bool:
        """Return whether the diff only adds files in a folder. Otherwise its absence is a drift."""
        parts = [part for part in self.patch.diffs if _top(part) == folder]
        return bool(parts) and all(part.creates_file for part in parts)

    def inside_main_package(self, parts: Sequence[FileDiff]) -> dict[FileDiff, FileDiff]:
        """Return the parts moved into the main package, or nothing if they start above it.

        One of its folders may have the name of another package, as `tokenizers` does.
        """
        in_place = list(filter(self.is_in_place, parts))
        if not in_place:
            return self.under_one_root(parts)
        if any(_top(part) == self.package for part in in_place):
            return {}
        folders = self.folders()
        if not all(f"{self.package}/{_top(part)}" in folders for part in in_place):
            return {}

        parts = [part for part in parts if not part.file.startswith(".")]
        inside = _under(f"{self.package}/", parts)
        if self.is_applied(parts) != self.is_applied(inside):
            is_inside = self.is_applied(inside)
        elif self.fits(parts) != self.fits(inside):
            is_inside = self.fits(inside)
        elif self.has_files(parts) != self.has_files(inside):
            is_inside = self.has_files(inside)
        elif not self.has_files(parts) and any(map(_needs_a_file, in_place)):
            is_inside = False
        else:
            path = in_place[0].file
            raise CannotRun(
                f"{self.patch.path}: {path} could also be {self.package}/{path}. Make the patch a "
                f'folder whose patch.toml says which: `root = "{self.package}"` or `root = "."`.'
            )
        return dict(zip(parts, inside, strict=True)) if is_inside else {}

    def folders(self) -> set[str]:
        """Return the folders of the main package that hold a file."""
        return set(map(dirname, self.inventory.files(self.package)))

    def has_files(self, parts: Iterable[FileDiff]) -> bool:
        return all(self.exists(_source_name(part)) for part in parts if _needs_a_file(part))

    def is_applied(self, parts: Iterable[FileDiff]) -> bool:
        """Return whether the patch has blocks in one of these files already."""
        for part in parts:
            document = self.inventory.documents.get(part.file)
            if document and any(block.patch == self.patch.id for block in document.blocks):
                return True
        return False

    def exists(self, path: str) -> bool:
        return is_target_path(path) and self.inventory.baseline(path) is not None

    def is_package(self, name: str) -> bool:
        return name.isidentifier() and name not in _COMPILED and bool(self.inventory.files(name))

    def is_in_place(self, part: FileDiff) -> bool:
        """Return whether a part's path, as it stands, shows that it starts in site-packages."""
        top = _top(part)
        if top == self.package and "/" in part.file:
            return True
        if "/" not in part.file:
            return top in _RUN_AT_START or top.endswith(".pth")
        if top in _COMPILED or is_repository_only(part.file):
            return False
        if part.creates_file:
            return self.is_package(top)
        return self.exists(part.file) or self.exists(part.origin)

    def with_existing_name(self, part: FileDiff) -> FileDiff:
        """Choose between the two names of `diff -u module.py module_fixed.py`."""
        if part.kind != "change" or not part.origin:
            return part
        if not self.exists(part.file) and self.exists(part.origin):
            return replace(part, file=part.origin, origin="")
        return replace(part, origin="")

    def under_one_root(self, parts: Sequence[FileDiff]) -> dict[FileDiff, FileDiff]:
        """Return the parts moved into the folder of the main package that they fit, if any."""
        parts = [part for part in parts if not part.file.startswith(".")]
        by_old_name = [replace(part, file=_old_name(part)) for part in parts]
        for named in (parts, by_old_name):
            root = self.find_root(named, [self.package])
            if root is not None:
                return dict(zip(parts, _under(root, named), strict=True))

        # Files that are new, or that upstream has removed, still show their root by their folder.
        folders = self.folders()
        for part in parts:
            is_known = f"{self.package}/{dirname(part.file)}" in folders
            is_known |= f"{self.package}/{_top(part)}" in folders
            if is_known and not (is_repository_only(part.file) or self.is_package(_top(part))):
                return dict(zip(parts, _under(f"{self.package}/", parts), strict=True))
        return {}

    def place_strays(self, folder: str, parts: list[FileDiff]) -> dict[FileDiff, FileDiff]:
        """Place the parts under a top folder that is no package, such as `csrc/` or `include/`."""
        packages = {self.package}
        for top in filter(str.isidentifier, map(_top, self.patch.diffs)):
            packages |= {top, f"{top}_meta"}  # where aiter keeps its kernels' sources
        root = self.find_root(parts, sorted(packages - _COMPILED))
        if root:
            return dict(zip(parts, _under(root, parts), strict=True))
        if folder in _COMPILED:
            raise CannotRun(
                f"{self.patch.path}: {parts[0].file} is not installed as a source, so changing it "
                "needs a rebuild. If the rest works without it, make the patch a folder whose "
                f'patch.toml has `exclude = ["{folder}"]`, or run `patcher new --from-diff` with '
                f"`--exclude {folder}`. If another package ships it, name that with `root`."
            )
        # A repository may keep a package further down, as in `sgl-kernel/python/sgl_kernel/`.
        steps = parts[0].file.split("/")
        for depth in range(1, len(steps) - 1):
            above = "/".join(steps[:depth]) + "/"
            if all(part.file.startswith(above) for part in parts):
                shortened = [_without(above, part) for part in parts]
                if self.is_package(steps[depth]) and self.fits(shortened):
                    return dict(zip(parts, shortened, strict=True))
        return {part: part for part in parts}

    def is_installed_after_all(self, part: FileDiff) -> bool:
        """Return whether a part that looks like a repository's own file is one of the target."""
        path = part.file
        if not may_be_in_package(path):
            return False  # Asking an image for a package that it lacks reads all of its layers.
        if "/" in path:
            return self.exists(path) and self.inventory.target.version(_top(part)) is not None
        if path in _BUILD_SCRIPTS or not is_target_path(path):
            return False
        if path in _RUN_AT_START or self.exists(path):
            return True
        if part.creates_file:
            return _is_imported(path.removesuffix(".py"), self.patch.diffs)
        # With nothing else in the diff, this file is what it is for, and its absence is a drift.
        return not self.patch.diffs

    def find_root(self, parts: Sequence[FileDiff], packages: Iterable[str]) -> str | None:
        """Return the one folder of these packages that the parts are about, with its `/`."""
        names = [_source_name(part) for part in parts if _needs_a_file(part)]
        if not names:
            return None
        roots = self.roots_with(names, packages)
        fitting = [root for root in roots if self.fits(_under(root, parts))]
        if len(fitting) == 1:
            return fitting[0]
        # Where no hunk confirms a root, the names must be the strong kind of evidence.
        are_bare = all("/" not in name for name in names)
        is_plain = are_bare or not all(map(is_repository_only, names))
        if not fitting and is_plain and f"{self.package}/" in roots:
            return f"{self.package}/"
        if not fitting and are_bare and len(roots) == 1:
            return roots[0]
        if fitting or (are_bare and roots):
            candidates = [root + names[0] for root in fitting or roots]
            example = (fitting or roots)[0].removesuffix("/") or "."
            raise CannotRun(
                f"{self.patch.path}: {names[0]} could be any of {_listed(candidates)}. Make the "
                f'patch a folder whose patch.toml says which, as in `root = "{example}"`.'
            )
        return None

    def roots_with(self, names: Sequence[str], packages: Iterable[str]) -> list[str]:
        """Return each folder under which all of these files exist. "" is site-packages itself."""
        paths = set(self.inventory.documents)  # These include the files that a patch has deleted.
        for package in packages:
            paths.update(self.inventory.files(package))
        ending = f"/{names[0]}"
        roots = [path.removesuffix(names[0]) for path in paths if path.endswith(ending)]
        if "/" not in names[0] and names[0] not in _BUILD_SCRIPTS:
            roots.append("")
        complete = []
        for root in sorted(roots):
            if all(self.exists(root + name) for name in names):
                complete.append(root)
        return complete

    def fits(self, parts: Iterable[FileDiff]) -> bool:
        """Return whether every hunk, or its result, can be found in its file."""
        for part in parts:
            if not _needs_a_file(part):
                continue
            if not self.exists(_source_name(part)):
                return False
            document = self.inventory.document(_source_name(part))
            if any(block.patch == self.patch.id for block in document.blocks):
                continue
            if not all(place_hunks(part.hunks, without_ends(document.baseline or ()))):
                return False
        return True


_SAY_ROOT = 'If its paths start inside a package, give it a patch.toml with `root = "FOLDER"`.'


def _top(part: FileDiff) -> str:
    return part.file.partition("/")[0]


def _needs_a_file(part: FileDiff) -> bool:
    return not (part.creates_file or part.refusal)


def _source_name(part: FileDiff) -> str:
    """Return the path of the file that a part's hunks are matched in."""
    if part.kind == "copy":
        return part.origin
    return part.file


def _old_name(part: FileDiff) -> str:
    if part.kind == "change" and part.origin:
        return part.origin
    return part.file


def _under(root: str, parts: Iterable[FileDiff]) -> list[FileDiff]:
    moved = []
    for part in parts:
        origin = part.origin and root + part.origin
        moved.append(replace(part, file=root + part.file, origin=origin))
    return moved


def _without(folder: str, part: FileDiff) -> FileDiff:
    file, origin = part.file.removeprefix(folder), part.origin.removeprefix(folder)
    return replace(part, file=file, origin=origin)


def _is_imported(module: str, parts: Iterable[FileDiff]) -> bool:
    """Return whether a line that the parts add imports a top-level module."""
    statement = re.compile(rf"\s*(from|import)\s+([\w., ]+,\s*)?{module}\b")
    for part in parts:
        for hunk in part.hunks:
            if any(sign == "+" and statement.match(text) for sign, text in hunk.lines):
                return True
    return False


def _listed(paths: Collection[str]) -> str:
    shown = ", ".join(sorted(paths)[:8])
    if len(paths) > 8:
        shown += f" and {len(paths) - 8} more"
    return shown
