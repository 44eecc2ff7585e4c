"""The sources that ty can reach from some files by their imports. It needs a copy of no others."""

import re
from collections.abc import Iterable, Iterator, Mapping

_NAMES = rb"(\([^)]*\)|(?:\\\r?\n|.)*)"
_IMPORT = re.compile(rb"\n[ \t]*(?:from (\.*)([\w.]*) )?import ?" + _NAMES)
_UNINDENTED_IMPORT = re.compile(rb"\nfrom (\.*)([\w.]*) import ?" + _NAMES)
_FOR_TYPE_CHECKERS = re.compile(rb"TYPE_CHECKING:(?:.*\n(?=\s))*.*")
_DEFINITION = re.compile(rb"\n(?:class|def|async def) ")


def reachable(starts: Mapping[str, bytes], sources: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return some files, and those of the sources that they import, directly or not.

    In the sources, an indented import below the first definition is followed only under
    `if TYPE_CHECKING`. Any other is nearly always inside a function, and ty takes what it cannot
    find to have any attribute.
    """
    reached = dict(starts)
    waiting = list(starts)
    seen = set()
    while waiting:
        path = waiting.pop()
        for stem in _imported_stems(path, b"\n" + reached[path], is_start=path in starts):
            while stem and stem not in seen:
                seen.add(stem)
                for file in (f"{stem}/__init__.py", f"{stem}.py"):
                    if file in sources and file not in reached:
                        reached[file] = sources[file]
                        waiting.append(file)
                stem = stem.rpartition("/")[0]
    return reached


def names_taken_from(paths: Iterable[str], sources: Mapping[str, bytes]) -> set[str]:
    """Return the names that the sources import from some files, or from namesakes of those."""
    modules = {path.removesuffix(".py").rpartition("/")[2].encode() for path in paths}
    names = set()
    for content in sources.values():
        for _, module, listed in _UNINDENTED_IMPORT.findall(b"\n" + content):
            if module.rpartition(b".")[2] in modules:
                names.update(re.findall(r"\w+", listed.decode(errors="replace")))
    return names


def _imported_stems(path: str, content: bytes, *, is_start: bool) -> Iterator[str]:
    """Yield the path, without a suffix, of a file's package and of each name that it imports."""
    yield path.rpartition("/")[0]
    head = len(content)
    if not is_start and (definition := _DEFINITION.search(content)):
        head = definition.start()
    imports = _IMPORT.findall(content, 0, head) + _UNINDENTED_IMPORT.findall(content, head)
    for block in _FOR_TYPE_CHECKERS.findall(content, head):
        imports += _IMPORT.findall(block)
    for dots, module, names in imports:
        package = path.rsplit("/", len(dots))[0] if dots else ""
        for name in re.findall(rb"[\w.*]+", names):
            dotted = b".".join(filter(None, (module, name))).decode()
            yield f"{package}/{dotted.replace('.', '/')}".lstrip("/")
