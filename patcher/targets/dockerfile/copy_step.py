"""Follow a COPY or an ADD, and the mounts of a RUN."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from patcher.targets.dockerfile.changes import Change, Copied, Files, Unknown, Written
from patcher.targets.dockerfile.inputs import digest_of_file
from patcher.targets.dockerfile.instructions import Instruction
from patcher.targets.dockerfile.patterns import Exclusions, matching
from patcher.targets.dockerfile.variables import expand, expand_document
from patcher.targets.image import layer as entries
from patcher.targets.progress import note

Sources = Callable[[str | None, str], Files]
"""A function that takes a `--from` and a path, and returns the files that the path is in."""

_UNPACKED_BY_ADD = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst")


def changes_of_copy(
    step: Instruction, files: Files, variables: Mapping[str, str], folder: str, sources: Sources
) -> Iterator[Change]:
    """Yield what a COPY or an ADD does. `folder` is the working folder."""
    words = step.json_words() or step.words()
    if len(words) < 2:
        raise step.error(f"write this as {step.keyword} SOURCE… DESTINATION.")
    last = expand(words.pop(), variables, step)
    destination = files.resolved(absolute(last, folder))
    into_folder = last.endswith(("/", "/.")) or files.disk.is_folder(destination) or len(words) > 1
    origin = next((expand(each, variables, step) for each in step.values_of("--from")), None)
    exclusions = Exclusions(expand(each, variables, step) for each in step.values_of("--exclude"))
    keeps_parents = bool(set(step.values_of("--parents")) & {"", "true"})

    def place_of(name: str) -> str:
        return f"{destination}/{name}" if into_folder else destination

    for document in step.documents:
        text = document.text
        if not document.is_quoted:
            text = expand_document(text, variables, step)
        path = place_of(document.name)
        yield Written(
            step, path, {path: entries.TEXT + text}, partial(str.encode, errors="replace")
        )
    for word in words:
        if word.startswith("<<") or any(word.strip("\"'") == each.name for each in step.documents):
            continue
        source = expand(word, variables, step)
        if step.keyword == "ADD" and ("://" in source or source.startswith("git@")):
            address, _, ref = source.partition("#")
            if address.endswith(".git"):
                better = f"git+{address}@{ref or 'HEAD'}"
                yield Unknown(
                    step, destination, "adds a repository", partial(list, [source]), better
                )
            else:
                path = place_of(posixpath.basename(address.partition("?")[0]))
                yield Unknown(step, path, "adds a download", partial(list, [source]), source)
            continue
        pattern = absolute(source, "")
        open_source = partial(sources, origin, pattern)
        if origin is None and not matching(pattern, open_source().disk):
            note(
                f"Warning: {step.where} copies {source}, which is not in {open_source().base.name}."
            )
        if step.keyword == "ADD" and source.endswith(_UNPACKED_BY_ADD):
            yield Unknown(
                step, destination, "unpacks an archive", partial(_digests, open_source, pattern)
            )
            continue
        parents_from = None
        if keeps_parents:
            parents_from = absolute(source.partition("/./")[0], "") if "/./" in source else ""
        yield Copied(step, destination, open_source, pattern, into_folder, exclusions, parents_from)


def changes_of_mounts(
    step: Instruction, files: Files, variables: Mapping[str, str], folder: str, sources: Sources
) -> Iterator[Change]:
    """Yield what a RUN's mounts put in the place of the stage's files."""
    for flag in step.values_of("--mount"):
        fields = dict(each.partition("=")[::2] for each in expand(flag, variables, step).split(","))
        target = fields.get("target") or fields.get("dst") or fields.get("destination")
        if not target:
            continue
        path = files.resolved(absolute(target, folder))
        if not path:
            raise step.error("a mount cannot take the place of the root folder.")
        yield Written(step, path, {path: entries.DELETED})
        if fields.get("type", "bind") == "bind":
            pattern = absolute(fields.get("source") or fields.get("src") or "", "")
            yield Copied(step, path, partial(sources, fields.get("from"), pattern), pattern)
        else:
            yield Unknown(step, path, f"reads a mount of the type {fields['type']}")


def absolute(path: str, folder: str) -> str:
    """Return a path from the root, whose own path is empty. A relative one starts in `folder`."""
    return entries.rooted(posixpath.join(folder or "/", path))


def _digests(open_source: Callable[[], Files], pattern: str) -> list[str]:
    files = open_source()
    return [digest_of_file(path, files) for path in matching(pattern, files.disk)]
