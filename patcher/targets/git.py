"""A commit of a git repository as a target. Only its package's folder is fetched."""

import hashlib
import io
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from patcher.engine.target import Target
from patcher.errors import CannotRun
from patcher.syntax.text import is_python
from patcher.targets import cache
from patcher.targets.contents import MAX_READ, Contents, cached_contents
from patcher.targets.install.sites import VERSION_FILES, version_in
from patcher.targets.network import redact
from patcher.targets.progress import note
from patcher.targets.target import title_of
from patcher.targets.wheel import Release

_FULL_ID = re.compile(r"[0-9a-f]{40}")
_SHORT_ID = re.compile(r"[0-9a-f]{7,39}")
_VERSION_TAG = re.compile(r"refs/tags/v?(\d+(\.\d+)+[\w.]*)(\^\{\})?")
_SCHEMES = ("https", "http", "ssh", "git", "file")
_PACKAGE_PARENTS = ("", "python/", "src/")
_OUTER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
"""The variables by which git would find the user's own repository, when run from a hook."""


@dataclass(frozen=True)
class Revision:
    """The parts of `git+URL@REF#subdirectory=FOLDER`."""

    url: str = field(repr=False)
    ref: str
    subdirectory: str


class Commit(Release):
    """A checkout of the main package, which lacks the files that a build makes."""

    def __init__(self, location: str, contents: Contents, package: str, revision: Revision) -> None:
        super().__init__(location, contents, self._refuse_built_file, package)
        self._revision = revision

    def known_identical(self, other: Target, paths: Iterable[str]) -> set[str]:
        """Return the absent files that the repository ignores. A build made those, not a person."""
        absent = [path for path in paths if path not in self.contents.held]
        if not absent:
            return set()
        with tempfile.TemporaryDirectory(prefix="patcher-git-") as folder:
            clone = _Clone(folder, self._revision.url)
            return _ignored(clone, self._revision, self.package, absent)

    def _refuse_built_file(self, path: str) -> bytes:
        raise CannotRun(f"{path} is made by a build, so {self.location} lacks it. Name a wheel.")


def open_commit(spec: str, package: str) -> Commit:
    """Return a commit's package. A branch or a tag is looked up every time; a full ID is not."""
    revision = parse_revision(spec)
    with tempfile.TemporaryDirectory(prefix="patcher-git-") as folder:
        clone = _Clone(folder, revision.url)
        commit, ref = clone.resolve(revision.ref)
        location = f"git+{redact(revision.url)}@{commit}"
        place = hashlib.sha256(f"{package}/{revision.subdirectory}".encode()).hexdigest()[:12]
        contents = cached_contents(
            cache.path_of("commit", f"{commit}-{place}"),
            location,
            lambda: _read_package(clone, commit, revision.subdirectory, package),
        )
    if tag := _VERSION_TAG.fullmatch(ref):
        contents = replace(contents, version=tag[1])

    return Commit(location, contents, package, replace(revision, ref=commit))


def parse_revision(spec: str) -> Revision:
    """Return the parts of a name as pip spells it. With no `@REF`, the default branch is meant."""
    advice = "Write it as git+https://HOST/OWNER/NAME@REF, or git+ssh://git@HOST/OWNER/NAME@REF."
    try:
        parts = urlsplit(spec.removeprefix("git+"))
        _ = parts.port  # This raises for a password that was not percent-encoded.
    except ValueError:
        raise CannotRun(f"The target is not a valid git URL. {advice}") from None
    path, _, ref = parts.path.partition("@")
    if parts.scheme not in _SCHEMES or not path or ref.startswith("-"):
        raise CannotRun(f"The target is not a valid git URL. {advice}")
    subdirectory = parse_qs(parts.fragment).get("subdirectory", [""])[0].strip("/")
    if ".." in subdirectory.split("/"):
        raise CannotRun("The #subdirectory of a git URL must be inside the repository.")
    return Revision(f"{parts.scheme}://{parts.netloc}{path}", unquote(ref) or "HEAD", subdirectory)


class _Clone:
    """A bare repository in a temporary folder, which holds only what has been asked for."""

    def __init__(self, folder: str, url: str) -> None:
        self.shown = redact(url)
        self.folder = folder
        self._url = url
        self._is_made = False

    def resolve(self, ref: str) -> tuple[str, str]:
        """Return the commit that a ref stands for, and the ref's full name."""
        if _FULL_ID.fullmatch(ref.lower()):
            return ref.lower(), ref
        commits = {}
        for line in self.git("ls-remote", "origin", ref, f"{ref}^{{}}").splitlines():
            commit, _, name = os.fsdecode(line).partition("\t")
            commits[name] = commit
        # As with pip, a branch outranks a tag. `^{}` marks the commit of an annotated tag.
        tag = f"refs/tags/{ref}"
        for name in f"refs/heads/{ref}", f"{tag}^{{}}", tag, f"{ref}^{{}}", ref:
            if name in commits:
                return commits[name], name
        if _SHORT_ID.fullmatch(ref):
            # A server resolves no short ID, so this takes the history, without its files.
            self.git("fetch", "--quiet", "--filter=tree:0", "origin")
            for commit in self.git("rev-list", "--all").decode().split():
                if commit.startswith(ref):
                    return commit, ref
        raise CannotRun(
            f"{self.shown} has no branch, tag or commit {ref}. "
            "Check the name; a pull request is refs/pull/NUMBER/head."
        )

    def fetch(self, *options: str, wanted: bytes = b"") -> None:
        """Fetch objects, but no file's content that is not named."""
        quiet = ("--quiet", "--no-tags", "--recurse-submodules=no", "--filter=blob:none")
        self.git("-c", "fetch.negotiationAlgorithm=noop", "fetch", *quiet, *options, input=wanted)

    def git(self, *arguments: str, input: bytes = b"") -> bytes:
        """Return what a git command prints."""
        if not self._is_made:
            self._is_made = True
            self.git("init", "--quiet", "--bare", "--template=")
            self.git("remote", "add", "origin", self._url)
        environment = dict(os.environ)
        for name in _OUTER_REPOSITORY:
            environment.pop(name, None)
        if not sys.stderr.isatty():
            environment["GIT_TERMINAL_PROMPT"] = "0"
        command = ["git", "--git-dir", self.folder, "-c", "maintenance.auto=false", *arguments]
        try:
            result = subprocess.run(command, input=input, capture_output=True, env=environment)
        except OSError as error:
            raise CannotRun(
                f"Cannot run git: {error.strerror}. Install it, or name a wheel or an image."
            ) from error
        # check-ignore exits 1 to say that it found nothing.
        if result.returncode and not (result.returncode == 1 and "check-ignore" in arguments):
            raise CannotRun(
                f"Cannot read {self.shown}. git says: {self._without_login(result.stderr)}\n"
                "Check the URL and the ref, and that `git ls-remote` can reach it."
            )
        return result.stdout

    def _without_login(self, output: bytes) -> str:
        text = re.sub(r"://[^/\s]*@", "://***@", output.decode(errors="replace").strip())
        if password := urlsplit(self._url).password:
            text = text.replace(password, "***").replace(unquote(password), "***")
        return text


def _list_commit(
    clone: _Clone, commit: str, subdirectory: str, package: str
) -> tuple[set[str], str]:
    """Return a commit's paths, and the folder that holds the package, with its `/`."""
    clone.fetch("--depth=1", "origin", commit)
    listed = clone.git("ls-tree", "-r", "-z", "--name-only", commit).split(b"\0")
    paths = set(map(os.fsdecode, listed))
    parents = [f"{subdirectory}/{parent}".lstrip("/") for parent in _PACKAGE_PARENTS]
    parent = next((each for each in parents if f"{each}{package}/__init__.py" in paths), None)
    if parent is None:
        raise CannotRun(
            f"{clone.shown} has no {title_of(package)} at {commit[:12]}: no {package}/__init__.py "
            "at its top, in python/ or in src/. Add #subdirectory=FOLDER, or set `package`."
        )
    return paths, parent


def _ignored(clone: _Clone, revision: Revision, package: str, absent: list[str]) -> set[str]:
    """Return those of a package's paths that the commit's `.gitignore` files name."""
    paths, parent = _list_commit(clone, revision.ref, revision.subdirectory, package)
    wanted = {".gitignore", f"{parent}.gitignore", f"{parent}{package}/.gitignore"} & paths
    tree = Path(clone.folder, "tree")
    tree.mkdir()
    for path, rules in _read_files(clone, revision.ref, sorted(wanted)).items():
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).write_bytes(rules)
    asked = os.fsencode("".join(f"{parent}{path}\0" for path in absent))
    place = ("-C", str(tree), "--work-tree=.", "-c", f"core.excludesFile={os.devnull}")
    answer = clone.git(*place, "check-ignore", "--no-index", "--stdin", "-z", input=asked)
    return {path.removeprefix(parent) for path in os.fsdecode(answer).split("\0") if path}


def _read_package(clone: _Clone, commit: str, subdirectory: str, package: str) -> Contents:
    note(f"Fetching {package} of {clone.shown} at {commit[:12]}")
    paths, parent = _list_commit(clone, commit, subdirectory, package)
    # git would fetch each file on its own when it is read.
    objects = clone.git("rev-list", "--objects", "--missing=print", f"{commit}:{parent}{package}")
    if missing := re.findall(rb"^\?(\w+)$", objects, re.MULTILINE):
        clone.fetch("--stdin", "origin", wanted=b"\n".join(missing))
    own = sorted(path for path in paths if path.startswith(f"{parent}{package}/"))
    held = {}
    for path, content in _read_files(clone, commit, own).items():
        held[path.removeprefix(parent)] = content
    files = frozenset(held) | _built_modules(held, package)
    return Contents(_version(held, package), files, held)


def _read_files(clone: _Clone, commit: str, paths: list[str]) -> dict[str, bytes]:
    """Return the files' bytes. A link counts as the file that it leads to in the repository."""
    paths = [path for path in paths if "\n" not in path]
    names = os.fsencode("".join(f"{commit}:{path}\n" for path in paths))
    listing = clone.git("cat-file", "--batch-check", "--follow-symlinks", input=names)
    if sum(map(int, re.findall(rb" blob (\d+)$", listing, re.MULTILINE))) > MAX_READ:
        raise CannotRun(
            f"The package in {clone.shown} is over the limit of {MAX_READ >> 20} MiB. "
            "Check it out, and name that folder."
        )
    output = io.BytesIO(clone.git("cat-file", "--batch", "--follow-symlinks", input=names))
    files = {}
    for path in paths:
        *_, kind, size = output.readline().split()
        if not size.isdigit():  # A submodule is reported as missing.
            continue
        content = output.read(int(size))
        output.readline()
        if kind == b"blob":
            files[path] = content
    return files


def _built_modules(held: dict[str, bytes], package: str) -> set[str]:
    """Return a file name for each module that the package imports and only a build would make."""
    name = rf"{re.escape(package)}(?:\.\w+)+"
    statement = re.compile(rf"(?:import|from) ({name})".encode())
    modules = set()
    for path, content in held.items():
        if is_python(path):
            modules.update(statement.findall(content))
    folders = {path.rpartition("/")[0] for path in held}
    built = set()
    for module in modules:
        path = module.decode().replace(".", "/")
        # Compiled and generated modules are private by name. Any other absent one is a mistake.
        is_private = path.rpartition("/")[2].startswith("_") or path.endswith("_C")
        if is_private and f"{path}.py" not in held and path not in folders:
            built.add(f"{path}.so")
    return built


def _version(held: dict[str, bytes], package: str) -> str:
    for name in VERSION_FILES:
        if version := version_in(held.get(f"{package}/{name}", b"").decode(errors="replace")):
            return version
    return "dev"
