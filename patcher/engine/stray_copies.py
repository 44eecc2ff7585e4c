"""Tell someone's copy of patched code, such as `worker_backup.py`, from the patched file itself.

Blocks in a file that no patch names are either a copy, which must be left alone, or left over from
an older text of their patch, and must go. A marker's `home` says which. Markers of format 1 lack
that field. Such a file is a copy if its blocks stand in a file that the patch names too, or if it
has nearly all the lines of such a file.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from posixpath import basename

from patcher.blocks.document import Document
from patcher.registry.patch import Patch
from patcher.registry.paths import OWN_FOLDER
from patcher.syntax.text import is_python

_SHARED_LINES = 0.8


def copies_among(
    marked: Sequence[Document], known: Iterable[Patch], open_file: Callable[[str], Document]
) -> dict[str, Document]:
    """Return those of the documents with blocks that are copies, by path."""
    patches = {patch.id: patch for patch in known}
    holders = defaultdict(list)
    for document in marked:
        for name in _patches_in(document):
            holders[name].append(document)

    copies = {}
    for document in filter(lambda document: is_python(document.path), marked):
        if any(block.home for block in document.blocks):
            is_named = any(_names_file(patch, document.path) for patch in patches.values())
            if len(document.copied_blocks) == len(document.blocks) and not is_named:
                copies[document.path] = document
            continue
        names = _patches_in(document)
        if any(name in patches and _names_file(patches[name], document.path) for name in names):
            continue
        for name in names:
            if _is_copy(document, patches.get(name), holders[name], open_file):
                copies[document.path] = document
    return copies


def _is_copy(
    document: Document,
    patch: Patch | None,
    holders: Sequence[Document],
    open_file: Callable[[str], Document],
) -> bool:
    others = [other for other in holders if other is not document]
    if patch is None:  # the registry has lost it, so only the files' names can tell
        originals = [other for other in others if _is_named_after(document.path, other.path)]
        originals = [other for other in originals if _stem(other.path) != _stem(document.path)]
    else:
        originals = [other for other in others if _names_file(patch, other.path)]
        if any(_has_its_blocks(document, original) for original in originals):
            return True
        originals += [open_file(p) for p in patch.paths if _is_named_after(document.path, p)]
    return any(_has_its_lines(document, original) for original in originals)


def _patches_in(document: Document) -> set[str]:
    return {block.patch for block in document.blocks} | {harm.patch for harm in document.damage}


def _names_file(patch: Patch, path: str) -> bool:
    is_helper = f"/{OWN_FOLDER}/" in path and basename(path) in patch.helpers
    # A diff's paths may be relative to a folder that only planning works out.
    tails = (diff.file.partition("/")[2] or diff.file for diff in (*patch.diffs, *patch.outside))
    return is_helper or path in patch.paths or any(path.endswith(f"/{tail}") for tail in tails)


def _stem(path: str) -> str:
    return basename(path).removesuffix(".py")


def _is_named_after(path: str, original: str) -> bool:
    return is_python(original) and _stem(original) in _stem(path)


def _has_its_blocks(document: Document, original: Document) -> bool:
    ours = {replace(block, row=0) for block in document.blocks}
    return bool(ours) and ours <= {replace(block, row=0) for block in original.blocks}


def _has_its_lines(document: Document, original: Document) -> bool:
    if document.baseline is None:  # all of it is a block
        return bool(original.blocks) and document.blocks == original.blocks
    ours, theirs = Counter(document.baseline), Counter(original.baseline or ())
    return bool(theirs) and (ours & theirs).total() >= _SHARED_LINES * theirs.total()
