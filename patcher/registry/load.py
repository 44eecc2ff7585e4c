"""Load one patch: a folder with a `patch.toml`, or a bare diff."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from patcher import MAIN_PACKAGE
from patcher.errors import CannotRun
from patcher.registry.diff import RELEASE, Diff, parse_diff
from patcher.registry.patch import Edit, Need, Patch, Tripwire, WholeFile
from patcher.registry.schema import NAME, PatchTable
from patcher.registry.shapes import BadKey, shapes_of
from patcher.registry.textfile import decode, parse_toml, read_bytes, read_text
from patcher.syntax.source import parse_python
from patcher.syntax.text import is_python, with_newlines

PATCH_FILE = "patch.toml"
DIFF_SUFFIXES = (".patch", ".diff")
TEST_FILE = "test.py"
TEST_SUFFIX = ".test.py"
# A bound of this form is surely valid, so most runs need not import `packaging`.
_PLAIN_BOUND = re.compile(r"[<>]=?[0-9]+(\.[0-9]+)*")


@dataclass(frozen=True)
class _Folder:
    """The files beside a `patch.toml`: those in `in_memory` if it is given, else those on disk."""

    path: Path
    in_memory: Mapping[str, bytes] | None

    def names(self) -> list[str]:
        if self.in_memory is not None:
            return sorted(name.split("/")[0] for name in self.in_memory)
        if self.path.is_dir():
            return sorted(path.name for path in self.path.iterdir())
        return []

    def find(self, name: str, key: str) -> Path:
        """Return the path of the file that a key names."""
        path = self.path / name
        if not name.isprintable() or not path.resolve().is_relative_to(self.path.resolve()):
            raise BadKey(f"{key}: {name!r} leaves the patch's folder")
        if self.in_memory is None:
            exists = path.is_file()
        else:
            exists = name in self.in_memory
        if not exists:
            raise BadKey(f"{key}: there is no file {path}")
        return path

    def read(self, name: str, key: str) -> bytes:
        """Return the content of the file that a key names."""
        path = self.find(name, key)
        if self.in_memory is None:
            return read_bytes(path)
        return self.in_memory[name]


def load_patch(path: Path, *, built_in: bool = False, package: str = MAIN_PACKAGE) -> Patch:
    """Load a `patch.toml`, whose folder's name is the ID, or an `ID.patch` or `ID.diff`."""
    if built_in:
        # Ours are UTF-8, which spares a run of built-in patches the import of the decoder.
        return parse_patch(read_bytes(path).decode(), path, built_in=True, package=package)
    return parse_patch(read_text(path), path, package=package)


def _id_of_diff(path: Path) -> str:
    """Return the ID of a bare diff, which is its name without the suffix."""
    if path.suffix in DIFF_SUFFIXES:
        return path.stem
    return path.name


def _test_beside(diff: Path, patch_id: str) -> Path | None:
    """Return the test of a bare diff, if it has one."""
    test = diff.with_name(patch_id + TEST_SUFFIX)
    return test if test.is_file() else None


def with_diff(patch: Patch, diff: Diff) -> Patch:
    """Return the patch with a diff's parts."""
    return replace(
        patch,
        summary=patch.summary or diff.subject,
        diff_path=diff.path,
        diffs=diff.files,
        outside=diff.outside,
        skipped=diff.skipped,
        warnings=diff.warnings,
        merged=patch.merged or diff.merged,
        origin=patch.origin or diff.origin,
    )


def parse_patch(
    text: str,
    path: Path,
    *,
    built_in: bool = False,
    package: str = MAIN_PACKAGE,
    files: Mapping[str, bytes] | None = None,
) -> Patch:
    """Return the patch that `text` would be as the `patch.toml` or the bare diff at `path`.

    The other files of its folder are taken from `files` if that is given, else from the disk.
    """
    if path.suffix != ".toml":
        diff = parse_diff(text, path, (), package)
        patch_id = check_id(_id_of_diff(path), path)
        return with_diff(Patch(patch_id, path, test=_test_beside(path, patch_id)), diff)
    table = parse_toml(text, path, PatchTable)
    try:
        patch = _build(table, path, _Folder(path.parent, files), built_in, package)
    except BadKey as error:
        message = f"{path}: {error}"
        if not message.endswith((".", "?")):
            message += "."
        raise CannotRun(message) from None
    return replace(patch, toml=with_newlines(text))


def check_id(name: str, path: Path) -> str:
    """Return a name if it can be a patch's ID. `path` is where it comes from, for the error."""
    if not re.fullmatch(NAME, name):
        raise CannotRun(
            f"{path}: {name!r} cannot be a patch's ID. Use letters, digits, `-`, `_` and `.`."
        )
    return name


def _build(table: PatchTable, path: Path, folder: _Folder, built_in: bool, package: str) -> Patch:
    diff = _diff(table, folder, package)
    if not (table.edit or table.file or table.diff):
        raise BadKey("the patch changes nothing: add an [[edit]], a [[file]] or a `diff`")
    parameters = {name: given.as_parameter() for name, given in table.param.items()}
    needs_a_value = any(parameter.default is None for parameter in parameters.values())
    vet = None
    if table.vet:
        vet = folder.find(table.vet, "vet")
    patch = Patch(
        id=check_id(folder.path.name, path),
        path=path,
        summary=" ".join(table.summary.split()),
        built_in=built_in,
        opt_in=table.opt_in or needs_a_value,
        unaffected=_check_specifier(table.unaffected),
        merged=_check_release(table.merged),
        origin=table.origin.strip(),
        type_check=table.type_check,
        parameters=parameters,
        variables=table.variables,
        edits=_edits(table),
        files=_whole_files(table, folder),
        root=table.root,
        helpers={name: _content(folder, name, name, "helpers") for name in table.helpers},
        needs=_needs(table),
        tripwires=tuple(Tripwire(t.why, t.text, t.package, t.allow) for t in table.tripwire),
        vet=vet,
        test=_test_in(folder, table),
        requires=frozenset(table.requires),
        follows=frozenset(table.follows + table.requires),
        precedes=frozenset(table.precedes),
        conflicts=frozenset(table.conflicts),
    )
    patch = with_diff(patch, diff)
    _refuse_duplicates("edit: the name", [edit.name for edit in patch.edits])
    _refuse_duplicates("file: the path", [part.file for part in patch.files + patch.diffs])
    _refuse_unused_files(folder, table)
    _refuse_unused_parameters(patch)
    return patch


def _diff(table: PatchTable, folder: _Folder, package: str) -> Diff:
    if not table.diff:
        if table.exclude:
            raise BadKey("exclude: goes with `diff`")
        if table.root:
            raise BadKey("root: goes with `diff`")
        return Diff()
    path = folder.path / table.diff
    text = decode(folder.read(table.diff, "diff"), path)
    return parse_diff(text, path, table.exclude, package, table.root)


def _edits(table: PatchTable) -> tuple[Edit, ...]:
    edits = []
    for number, edit in enumerate(table.edit, 1):
        shapes = tuple(shapes_of(edit, f"edit[{number}]", table.param))
        edits.append(Edit(edit.name or f"edit-{number}", shapes, edit.only_with, edit.optional))
    return tuple(edits)


def _needs(table: PatchTable) -> tuple[Need, ...]:
    needs = []
    for number, need in enumerate(table.need, 1):
        shapes = tuple(shapes_of(need, f"need[{number}]", table.param))
        needs.append(Need(need.why, shapes, need.only_with))
    return tuple(needs)


def _whole_files(table: PatchTable, folder: _Folder) -> tuple[WholeFile, ...]:
    files = []
    for number, file in enumerate(table.file, 1):
        content = _content(folder, file.source, file.path, f"file[{number}]")
        files.append(WholeFile(file.path, content, file.base))
    return tuple(files)


def _content(folder: _Folder, name: str, destination: str, key: str) -> bytes:
    """Return a file that is to be copied into the target. It must parse if it is Python there."""
    content = folder.read(name, key)
    if is_python(destination):
        try:
            parse_python(content.decode("utf-8-sig", "replace"))
        except SyntaxError as error:
            place = f"{folder.path / name}:{error.lineno}"
            raise BadKey(f"{key}: {place}: not valid Python: {error.msg}") from None
    return content


def _check_specifier(text: str) -> str:
    """Return the value of `unaffected` if it is empty or a valid range of versions."""
    if text and not _PLAIN_BOUND.fullmatch(text):
        from packaging.specifiers import InvalidSpecifier, SpecifierSet

        try:
            if not SpecifierSet(text):
                raise InvalidSpecifier
        except InvalidSpecifier:
            raise BadKey(f'unaffected: expected versions such as "<0.25", got {text!r}') from None
    return text


def _check_release(text: str) -> str:
    """Return the value of `merged` if it is empty or the version of a release."""
    if text and not re.fullmatch(RELEASE, text):
        raise BadKey(f'merged: expected one release, such as "0.28.0", got {text!r}')
    return text


def _refuse_duplicates(what: str, names: Iterable[str]) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise BadKey(f"{what} `{name}` is used twice")


def _named_files(table: PatchTable) -> set[str | None]:
    """Return the names of the files that the keys of a `patch.toml` name."""
    sources = [Path(file.source).name for file in table.file]
    return {*table.helpers, table.vet, table.diff, *sources}


def _test_in(folder: _Folder, table: PatchTable) -> Path | None:
    """Return the test in a patch's folder. A `test.py` that a key names is not one."""
    if TEST_FILE in folder.names() and TEST_FILE not in _named_files(table):
        return folder.path / TEST_FILE
    return None


def _refuse_unused_files(folder: _Folder, table: PatchTable) -> None:
    """Refuse a script or a diff that no key names. It would seem part of the patch, and not be."""
    used = _named_files(table) | {TEST_FILE}
    for name in folder.names():
        if name in used or name.startswith(("test_", "conftest.", ".")):
            continue
        if table.diff and name.startswith(f"{Path(table.diff).stem}@"):
            continue  # It is an older text of the diff.
        if Path(name).suffix.lower() in (".py", *DIFF_SUFFIXES):
            raise BadKey(
                f"no key names {name}, so it would do nothing. "
                "Name it in `helpers`, `diff` or a [[file]], or move it away"
            )


def _refuse_unused_parameters(patch: Patch) -> None:
    if patch.vet:
        return  # Launch rules may read a parameter that no code has.
    unused = set(patch.parameters)
    for part in patch.edits + patch.needs:
        for shape in part.shapes:
            for pattern in shape.patterns:
                unused -= pattern.parameters
    if unused:
        name = min(unused)
        raise BadKey(
            f"param.{name}: no code has `${name}`. Inside a string it is only text: "
            f"write `str(${name})`"
        )
