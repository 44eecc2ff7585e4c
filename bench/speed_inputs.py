"""The same edits of a real release as patches, as scripts and as diffs."""

import ast
import difflib
import json
import random
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from patcher.engine.target import Target

FILES, EDITS_A_FILE = 100, 3
FEWEST_ANCHORS = 30
"""A file is drawn only if it has so many anchors, which makes it a large one."""

SCRIPT = """import sys
path = sys.argv[1] + "/" + {file!r}
text = open(path).read()
assert text.count({old!r}) == 1
open(path, "w").write(text.replace({old!r}, {new!r}))
"""


@dataclass(frozen=True)
class Anchor:
    file: str
    scope: str
    line: str
    """An assignment on a line of its own, found once in its file."""


@dataclass(frozen=True)
class Inputs:
    ids: list[str]
    patches: Path
    drifted: Path
    """The same patches, each with a name in its anchor misspelled."""
    scripts: list[Path]
    diffs: list[Path]


def write_inputs(folder: Path, release: Target) -> Inputs:
    """Write 300 edits of 100 files. Half insert a statement, and half replace one."""
    inputs = Inputs([], folder / "patches", folder / "drifted", [], [])
    anchors = [anchor for some in _by_file(release) for anchor in some[:EDITS_A_FILE]]
    for number, anchor in enumerate(anchors):
        name, find = f"p{number}", anchor.line.strip()
        target, _, value = find.partition(" = ")
        indent = anchor.line[: anchor.line.index(find)]
        keys = {"file": anchor.file, "scope": anchor.scope, "find": find}
        if number % 2:
            # Two patches that put the same code in one function would be a doubt.
            keys["after"] = f"print({number})"
            new = f"{anchor.line}{indent}{keys['after']}\n"
        else:
            keys["replace"] = f"{target} = [{value}][0]"
            new = f"{indent}{keys['replace']}\n"

        inputs.ids.append(name)
        _write_patch(inputs.patches / name, keys)
        misspelled = re.sub(r"\w+", r"\g<0>_old", find, count=1)
        _write_patch(inputs.drifted / name, keys | {"find": misspelled})
        inputs.scripts.append(folder / f"{name}.py")
        inputs.scripts[-1].write_text(SCRIPT.format(file=anchor.file, old=anchor.line, new=new))
        inputs.diffs.append(folder / f"{name}.diff")
        inputs.diffs[-1].write_text(_diff(release, anchor, new))
    return inputs


def _write_patch(folder: Path, keys: dict[str, str]) -> None:
    toml = "".join(f"{key} = {json.dumps(text)}\n" for key, text in keys.items())
    folder.mkdir(parents=True)
    (folder / "patch.toml").write_text(f"format = 1\n[[edit]]\n{toml}")


def _diff(release: Target, anchor: Anchor, new: str) -> str:
    text = (release.read(anchor.file) or b"").decode()
    old_lines, new_lines = text.splitlines(True), text.replace(anchor.line, new).splitlines(True)
    names = f"a/{anchor.file}", f"b/{anchor.file}"
    return "".join(difflib.unified_diff(old_lines, new_lines, *names, n=0))


def _by_file(release: Target) -> Iterator[list[Anchor]]:
    """Yield the anchors of each file in a seeded sample of those that have enough."""
    rng, taken = random.Random(0), 0
    files = [path for path in release.files("vllm") if path.endswith(".py")]
    for path in rng.sample(files, len(files)):
        anchors = list(_anchors(path, (release.read(path) or b"").decode()))
        if len(anchors) >= FEWEST_ANCHORS:
            yield rng.sample(anchors, FEWEST_ANCHORS)
            if (taken := taken + 1) == FILES:
                return


def _anchors(path: str, text: str) -> Iterator[Anchor]:
    tree, lines = ast.parse(text), text.split("\n")
    scopes = [(f"{top.name}.", top.body) for top in tree.body if isinstance(top, ast.ClassDef)]
    functions = [
        (prefix + node.name, node)
        for prefix, body in [("", tree.body), *scopes]
        for node in body
        if isinstance(node, ast.FunctionDef)
    ]
    for scope, function in functions:
        assignments = [node for node in ast.walk(function) if isinstance(node, ast.Assign)]
        spelled = Counter(map(ast.unparse, assignments))
        for node in assignments:
            line = lines[node.lineno - 1] + "\n"
            is_alone = (
                line.isascii() and line.strip() == line[node.col_offset : node.end_col_offset]
            )
            is_unique = spelled[ast.unparse(node)] == text.count(line) == 1
            if node.lineno == node.end_lineno and is_alone and is_unique and len(node.targets) == 1:
                yield Anchor(path, scope, line)
