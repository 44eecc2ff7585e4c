"""The same edits of a real release as patches, scripts, diffs and ast-grep rules."""

import ast
import difflib
import json
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from patcher.engine.target import Target

FILES, PER_FILE = 100, 30

SCRIPT = """import sys
path = sys.argv[1] + "/" + {file!r}
text = open(path).read()
assert text.count({old!r}) == 1
open(path, "w").write(text.replace({old!r}, {new!r}))
"""
CODEMOD = """import libcst as cst
from libcst.codemod import VisitorBasedCodemodCommand

class Insert(VisitorBasedCodemodCommand):
    def leave_FunctionDef(self, old, new):
        if old.name.value != "init_device":
            return new
        body = [cst.parse_statement("print(self)"), *new.body.body]
        return new.with_changes(body=new.body.with_changes(body=body))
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
    files: list[str]
    patches: Path
    scripts: list[Path]
    diffs: list[Path]
    rules: Path


def write_codemod(folder: Path) -> str:
    (folder / "mods").mkdir()
    (folder / "mods" / "insert.py").write_text(CODEMOD)
    (folder / ".libcst.codemod.yaml").write_text("modules: [mods]\n")
    return "insert.Insert"


def write_inputs(folder: Path, release: Target, count: int) -> Inputs:
    """`count` edits over the same 100 files: half insert a statement, half replace one."""
    anchors = [anchor for some in _by_file(release) for anchor in some[: count // FILES]]
    ids = [f"p{number}" for number in range(count)]
    rules = []
    for number, (name, anchor) in enumerate(zip(ids, anchors, strict=True)):
        find = anchor.line.strip()
        target, _, value = find.partition(" = ")
        action, code = (
            ("after", "print(0)") if number % 2 else ("replace", f"{target} = [{value}][0]")
        )
        indent = anchor.line[: anchor.line.index(find)]
        new = anchor.line * (action == "after") + f"{indent}{code}\n"

        keys = {"file": anchor.file, "scope": anchor.scope, "find": find, action: code}
        toml = "".join(f"{key} = {json.dumps(text)}\n" for key, text in keys.items())
        (folder / "patches" / name).mkdir(parents=True)
        (folder / "patches" / name / "patch.toml").write_text(f"format = 1\n[[edit]]\n{toml}")
        (folder / f"{name}.py").write_text(
            SCRIPT.format(file=anchor.file, old=anchor.line, new=new)
        )
        if count <= 300:
            text = (release.read(anchor.file) or b"").decode()
            sides = [side.splitlines(True) for side in (text, text.replace(anchor.line, new))]
            diff = difflib.unified_diff(
                sides[0], sides[1], f"a/{anchor.file}", f"b/{anchor.file}", n=0
            )
            (folder / f"{name}.diff").write_text("".join(diff))
        fix = code if action == "replace" else f"{find}\n{code}"
        rule = {"rule": {"pattern": find}, "fix": fix, "files": [f"**/{anchor.file}"]}
        rules.append(json.dumps({"id": name, "language": "python"} | rule))
    (folder / "rules.yml").write_text("\n---\n".join(rules))
    return Inputs(
        ids,
        sorted({anchor.file for anchor in anchors}),
        folder / "patches",
        [folder / f"{name}.py" for name in ids],
        [folder / f"{name}.diff" for name in ids],
        folder / "rules.yml",
    )


def _by_file(release: Target) -> Iterator[list[Anchor]]:
    """A seeded sample of the files that have enough anchors."""
    rng, taken = random.Random(0), 0
    files = [path for path in release.files("vllm") if path.endswith(".py")]
    for path in rng.sample(files, len(files)):
        anchors = list(_anchors(path, (release.read(path) or b"").decode()))
        if len(anchors) >= PER_FILE:
            yield rng.sample(anchors, PER_FILE)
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
