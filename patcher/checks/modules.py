"""A target's modules as they will be once a plan is written, and the names that each offers.

A stem is a module's path without its suffix.
"""

import ast
import re
from collections.abc import Iterator
from functools import cache, cached_property

from patcher.engine.plan import Plan
from patcher.syntax.bindings import bindings, imported_module
from patcher.syntax.source import Located, Source
from patcher.syntax.text import decode, is_python

_EXTENSION = re.compile(r"(.*?\w)(\.abi3|\.cp(ython-)?\d[\w-]*)?\.(so|pyd)")
_LAZY_IMPORT = re.compile(r"= LazyLoader\(.*")
"""This is given `globals()` only to bind again the name that it is assigned to."""
_MAY_MAKE_GLOBALS = re.compile(r"globals\(\)|global\s")
_MAKES_NAMES = re.compile(r"\b(sys\.modules|__getattr__|(locals|vars|setattr|exec)\()")
_MAKES_MODULES = re.compile(r"\b(sys\.modules|meta_path|__path__)\b")


class Modules:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.patched = {plan.target.package}
        """The main package, and every other that has blocks."""
        for path, draft in plan.drafts.items():
            if draft.blocks:
                self.patched.add(plan.inventory.package_of(path))
        self.files = cache(self._list_files)
        self.source = cache(self._read_source)
        self.file_of = cache(self._find_file)
        self._extensions = cache(self._list_extensions)
        self._offers = cache(self._read_offers)

    def exists(self, path: str) -> bool:
        return path in self.files(self._plan.inventory.package_of(path))

    def content(self, path: str) -> bytes:
        """Return a file's bytes. A file that a patch looks at comes as UTF-8, without markers."""
        if path in self._plan.drafts:
            return "".join(self._plan.drafts[path].lines or ()).encode(errors="replace")
        return self._plan.inventory.baseline(path) or b""

    @cached_property
    def patched_sources(self) -> dict[str, bytes]:
        """The content of every Python file of the patched packages."""
        sources = {}
        for package in sorted(self.patched):
            for path in sorted(filter(is_python, self.files(package))):
                sources[path] = self.content(path)
        return sources

    def sources_with(self, word: str) -> Iterator[tuple[str, bytes]]:
        """Yield the path and the content of each of those files that has a word."""
        wanted = word.encode()
        whole_word = re.compile(rb"%b(?<!\w%b)(?!\w)" % (re.escape(wanted), re.escape(wanted)))
        for path, content in self.patched_sources.items():
            start = content.find(wanted)
            if start >= 0 and whole_word.search(content, start):
                yield path, content

    def may_define(self, attribute: str) -> bool:
        """Say whether a patched package has a name anywhere but in new code that only reads it."""
        name = re.escape(attribute)
        anywhere = re.compile(rf"\b{name}\b".encode())
        but_for_reads = re.compile(rf"(?<![\w.]){name}\b|\.{name} *(:[^=\n]+)?=(?!=)".encode())
        for path, content in self.sources_with(attribute):
            baseline = self._plan.inventory.baseline(path) or b""
            if anywhere.search(baseline) or but_for_reads.search(content):
                return True
        return False

    def upstream_matches(self, word: str, pattern: str) -> bool:
        """Say whether a regular expression with some word matches in code that no patch wrote."""
        for path, _ in self.sources_with(word):
            if re.search(pattern.encode(), self._plan.inventory.baseline(path) or b""):
                return True
        return False

    def defines(self, function: str) -> bool:
        """Say whether a patched package has a function of some name."""
        definition = f"def {function}(".encode()
        return any(definition in content for content in self.patched_sources.values())

    def spells(self, package: str, word: str) -> bool:
        """Say whether any source or stub of a package has a word."""
        for path in self.files(package):
            is_source = path.endswith((".py", ".pyi"))
            if is_source and word.encode() in (self._plan.target.read(path) or b""):
                return True
        return False

    def _find_file(self, stem: str) -> str | None:
        """Return the Python file that holds a module, if there is one."""
        for path in (f"{stem}/__init__.py", f"{stem}.py"):
            if self.exists(path):
                return path
        return None

    def extension_of(self, stem: str) -> str | None:
        """Return the compiled file that holds a module, if there is one."""
        return self._extensions(self._plan.inventory.package_of(stem)).get(stem)

    def is_module(self, stem: str) -> bool:
        if self.file_of(stem) or self.extension_of(stem):
            return True
        return any(path.startswith(stem + "/") for path in self.files(stem.partition("/")[0]))

    def lacks(self, module: str, name: str) -> bool:
        """Say whether a module's source lacks a name or, given no name, the module is absent."""
        stem = module.replace(".", "/")
        if not name:
            return not self.is_module(stem)
        return not (self._has(stem, name, ()) or self.is_module(f"{stem}/{name}"))

    def is_dynamic(self, module: str) -> bool:
        """Say whether a module, or its names, may come from code that only running would show."""
        stem = module.replace(".", "/")
        if path := self.file_of(stem):
            source = self.source(path)
            return not source.parses or bool(_MAKES_NAMES.search(source.masked))
        while stem := stem.rpartition("/")[0]:
            if self.extension_of(stem):
                return True
            path = self.file_of(stem)
            if path and _MAKES_MODULES.search(self.source(path).masked):
                return True
        return False

    def _has(self, stem: str, name: str, seen: tuple[str, ...]) -> bool:
        """Say whether a module has a name. `seen` are those whose `*` imports have led here."""
        path = self.file_of(stem)
        if not path:  # an extension, or an absent package's module, may have any name
            return bool(seen or self.extension_of(stem))
        names, stars = self._offers(path)
        if names is None or name in names:
            return True
        if seen and path.partition("/")[0] not in self.patched and self.is_dynamic(stem):
            return True
        return any(self._has(star, name, (*seen, stem)) for star in stars if star not in seen)

    def _list_files(self, package: str) -> set[str]:
        inventory, target = self._plan.inventory, self._plan.target
        if not (package in self.patched or target.has_fetched(package)):
            return set()
        files = set(inventory.files(package))
        for path, draft in self._plan.drafts.items():
            if draft.lines is None:
                files.discard(path)
            elif inventory.package_of(path) == package:
                files.add(path)
        return files

    def _list_extensions(self, package: str) -> dict[str, str]:
        extensions = {}
        for path in sorted(path for path in self.files(package) if path.endswith((".so", ".pyd"))):
            if found := _EXTENSION.fullmatch(path):
                extensions[found[1]] = path
        return extensions

    def _read_source(self, path: str) -> Source:
        if path in self._plan.drafts:
            return Source(path, self._plan.drafts[path].lines or ())
        return Source(path, decode(path, self.content(path))[0])

    def _read_offers(self, path: str) -> tuple[set[str] | None, list[str]]:
        """Return a module's names, or None if it may have any, and the stems of its `*` imports."""
        if not self.source(path).parses:
            return set(), []
        source = self.source(path)
        found = bindings(source, source.tree)
        names = set(found.places)
        code = source.masked if _MAY_MAKE_GLOBALS.search(source.text) else ""  # Masking is slow.
        if lookups := found.places.get("__getattr__"):
            if not all(map(_picks_among_names, lookups)):
                return None, []
            names.update(re.findall(r"\w+", source.text))  # those names are spelled out somewhere
        elif "globals()" in _LAZY_IMPORT.sub("", code):
            return None, []
        for declared in re.findall(r"\bglobal\s([\w, ]+)", code):
            names.update(re.findall(r"\w+", declared))
        names.update(("__doc__", "__file__", "__name__", "__package__", "__path__", "__spec__"))
        return names, [imported_module(path, star).replace(".", "/") for star in found.stars]


def _picks_among_names(function: Located) -> bool:
    """Say whether a `__getattr__` tests its argument, as in `if name in LAZY`."""
    if not isinstance(function, ast.FunctionDef):
        return False
    parameters = {parameter.arg for parameter in function.args.args}
    for node in ast.walk(function):
        if isinstance(node, ast.Compare) and getattr(node.left, "id", None) in parameters:
            return True
    return False
