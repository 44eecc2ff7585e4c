"""Load one patch: a folder with a `patch.toml`, or a bare diff."""

import re
from collections import Counter
from pathlib import Path

from patcher.errors import CannotRun
from patcher.registry.diff import Diff, read_diff
from patcher.registry.patch import Edit, Need, Patch, Tripwire, WholeFile
from patcher.registry.schema import NAME, PatchTable
from patcher.registry.shapes import BadKey, shapes_of
from patcher.registry.textfile import parse_toml, read_bytes, read_text
from patcher.syntax.pattern import Pattern, parse_python
from patcher.syntax.text import is_python

PATCH_FILE = "patch.toml"
DIFF_SUFFIXES = (".patch", ".diff")
# Valid at sight, which keeps the import of `packaging` out of most runs.
_PLAIN_BOUND = re.compile(r"[<>]=?[0-9]+(\.[0-9]+)*")


def load_patch(path: Path, *, built_in: bool = False) -> Patch:
    """`path` is a `patch.toml`, whose folder gives the ID, or an `ID.patch` or `ID.diff`."""
    if path.suffix not in DIFF_SUFFIXES:
        return parse_patch(read_text(path), path, built_in=built_in)
    diff = read_diff(path)
    return Patch(
        check_id(path.stem, path), path, diff.subject, diffs=diff.files, skipped=diff.skipped
    )


def parse_patch(text: str, path: Path, *, built_in: bool = False) -> Patch:
    """The patch that `text` would be as the `patch.toml` at `path`."""
    table = parse_toml(text, path, PatchTable)
    try:
        return _build(table, path, built_in)
    except BadKey as error:
        message = f"{path}: {error}"
        raise CannotRun(message if message.endswith((".", "?")) else message + ".") from None


def check_id(name: str, path: Path) -> str:
    if not re.fullmatch(NAME, name):
        raise CannotRun(
            f"{path}: {name!r} cannot be a patch's ID. Use letters, digits, `-`, `_` and `.`."
        )
    return name


def _build(table: PatchTable, path: Path, built_in: bool) -> Patch:
    folder = path.parent
    diff = read_diff(_inside(folder, table.diff, "diff"), table.exclude) if table.diff else Diff()
    if table.exclude and not table.diff:
        raise BadKey("exclude: goes with `diff`")
    if not (table.edit or table.file or table.diff):
        raise BadKey("the patch changes nothing: add an [[edit]], a [[file]] or a `diff`")
    patch = Patch(
        id=check_id(folder.name, path),
        path=path,
        summary=" ".join(table.summary.split()) or diff.subject,
        built_in=built_in,
        opt_in=table.opt_in or any(p.default is None for p in table.param.values()),
        unaffected=_specifier(table.unaffected),
        parameters=table.param,
        variables=table.variables,
        edits=tuple(
            Edit(
                edit.name or f"edit-{number}",
                tuple(shapes_of(edit, f"edit[{number}]", table.param)),
                edit.only_with,
            )
            for number, edit in enumerate(table.edit, 1)
        ),
        files=tuple(
            WholeFile(file.path, _content(folder, file.source, file.path, f"file[{n}]"), file.base)
            for n, file in enumerate(table.file, 1)
        ),
        diffs=diff.files,
        skipped=diff.skipped,
        helpers={name: _content(folder, name, name, "helpers") for name in table.helpers},
        needs=tuple(
            Need(need.why, tuple(shapes_of(need, f"need[{number}]", table.param)), need.only_with)
            for number, need in enumerate(table.need, 1)
        ),
        tripwires=tuple(Tripwire(t.why, t.text, t.package, t.allow) for t in table.tripwire),
        vet=_inside(folder, table.vet, "vet") if table.vet else None,
        requires=frozenset(table.requires),
        follows=frozenset(table.follows + table.requires),
        precedes=frozenset(table.precedes),
        conflicts=frozenset(table.conflicts),
    )
    _refuse_twice("edit: the name", [edit.name for edit in patch.edits])
    _refuse_twice("file: the path", [f.file for f in patch.files] + [d.file for d in patch.diffs])
    _refuse_unused(folder, table)
    _refuse_unused_parameters(patch)
    return patch


def _specifier(text: str) -> str:
    if text and not _PLAIN_BOUND.fullmatch(text):
        from packaging.specifiers import InvalidSpecifier, SpecifierSet

        try:
            if not SpecifierSet(text):
                raise InvalidSpecifier
        except InvalidSpecifier:
            raise BadKey(f'unaffected: expected versions such as "<0.25", got {text!r}') from None
    return text


def _inside(folder: Path, name: str, key: str) -> Path:
    path = folder / name
    if not name.isprintable() or not path.resolve().is_relative_to(folder.resolve()):
        raise BadKey(f"{key}: {name!r} leaves the patch's folder")
    if not path.is_file():
        raise BadKey(f"{key}: there is no file {path}")
    return path


def _content(folder: Path, name: str, destination: str, key: str) -> bytes:
    path = _inside(folder, name, key)
    content = read_bytes(path)
    if is_python(destination):
        try:
            parse_python(content.decode("utf-8-sig", "replace"))
        except SyntaxError as error:
            raise BadKey(f"{key}: {path}:{error.lineno}: not valid Python: {error.msg}") from None
    return content


def _refuse_twice(what: str, names: list[str]) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise BadKey(f"{what} `{name}` is used twice")


def _refuse_unused(folder: Path, table: PatchTable) -> None:
    """A script or a diff that no key names would be taken for part of the patch, and do nothing."""
    used = {*table.helpers, table.vet, table.diff, *(Path(f.source).name for f in table.file)}
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        is_test = path.name.startswith(("test_", "conftest.", "."))
        if path.suffix.lower() in (".py", *DIFF_SUFFIXES) and path.name not in used and not is_test:
            raise BadKey(
                f"no key names {path.name}, so it would do nothing. "
                "Name it in `helpers`, `diff` or a [[file]], or move it away"
            )


def _refuse_unused_parameters(patch: Patch) -> None:
    shapes = [s for edit in patch.edits for s in edit.shapes] + [
        s for need in patch.needs for s in need.shapes
    ]
    texts = (text for s in shapes for text in (s.anchor, s.code, *s.under, *s.fixed))
    used = {name for text in texts if isinstance(text, Pattern) for name in text.parameters}
    # Launch rules may read a parameter that no code has.
    for name in () if patch.vet else sorted(patch.parameters.keys() - used):
        raise BadKey(
            f"param.{name}: no code has `${name}`. Inside a string it is only text: "
            f"write `str(${name})`"
        )
