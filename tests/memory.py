"""A target in memory, and patches from text: what the engine's tests are written with."""

import json
from dataclasses import replace
from pathlib import Path
from textwrap import dedent

from patcher.checks import checked_plan, plan_revert
from patcher.engine.inventory import Inventory
from patcher.engine.questions import answers_for
from patcher.registry.answers import answered
from patcher.registry.load import parse_patch
from patcher.registry.patch import Selection
from patcher.targets.target import OpenTarget

FILE = "vllm/m.py"


class Memory(OpenTarget):
    package = "vllm"
    location = "memory"

    def __init__(self, files, version="0.31.0", type_check=False):
        self.type_check = type_check  # off unless asked for, since it starts a program
        files = {FILE: files} if isinstance(files, (str, bytes)) else files
        self.data = {p: t.encode() if isinstance(t, str) else t for p, t in files.items()}
        self._version = version

    def version(self, package):
        return self._version

    def files(self, package):
        return sorted(p for p in self.data if (p.split("/")[0] if "/" in p else "vllm") == package)

    def read(self, path):
        return self.data.get(path)

    def patched_packages(self):
        return sorted({"vllm", *(p.split("/")[0] for p in self.data if "/_patcher/" in p)})

    def text(self, path=FILE):
        return self.data[path].decode()

    def code(self, path=FILE):
        """The text without its marker lines."""
        lines = self.text(path).splitlines(keepends=True)
        return "".join(line for line in lines if not line.lstrip().startswith("# patcher:"))

    def change(self, old, new, path=FILE):
        """Someone else's edit."""
        assert old.encode() in self.data[path]
        self.data[path] = self.data[path].replace(old.encode(), new.encode(), 1)

    def plan(self, *patches, unwanted=(), others=()):
        selection = Selection(patches, frozenset(unwanted), tuple(others))
        return checked_plan(self, replace(selection, type_check=self.type_check))

    def accept(self, *patches):
        """The patches, each with a plain answer to every doubt that it has here."""
        answers = answers_for(self.plan(*patches), everything=True)
        return [answered(each, answers) for each in patches]

    def apply(self, *patches, **selection):
        """Each patch's outcome, as planned."""
        return self.write(self.plan(*patches, **selection))

    def revert(self, *ids, force=False, known=()):
        inventory = Inventory(self, known)
        ids = ids or inventory.in_place()
        return self.write(plan_revert(inventory, ids, force=force, known=known))

    def write(self, planned):
        for write in planned.writes:
            assert self.data.get(write.path) == write.old
            self.data.pop(write.path, None)
            if write.new is not None:
                self.data[write.path] = write.new
        return {outcome.id: outcome for outcome in planned.outcomes}

    def states(self, *patches, **selection):
        return {o.id: o.state.value for o in self.plan(*patches, **selection).outcomes}


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def patch_text(*edits, **keys):
    tables = {"format": 1, "edit": [{"file": FILE} | one for one in edits]} | keys
    return "".join(f"{key} = {toml(value)}\n" for key, value in tables.items())


def patch(name, *edits, folder=Path("/nowhere"), **keys):
    """A patch of these edits, which are in `FILE` unless they name another."""
    return parse_patch(patch_text(*edits, **keys), folder / name / "patch.toml")


def source(text):
    return dedent(text).removeprefix("\n")


def rewritten(before, *edits, **keys):
    """The code that the edits give, once the whole cycle has been seen to hold."""
    target, made = Memory(source(before)), patch("p", *edits, **keys)
    original = dict(target.data)
    outcome = target.apply(made)["p"]
    assert outcome.state == "pending", outcome.detail
    after = target.code()
    again = target.plan(made)
    assert (again.outcomes[0].state, again.writes) == ("applied", ())
    target.revert()
    assert target.data == original
    return after


def outcome(before, *edits, version="0.31.0", **keys):
    files = before if isinstance(before, dict) else source(before)
    planned = Memory(files, version).plan(patch("p", *edits, **keys))
    assert planned.ok or not planned.writes
    return planned.outcomes[0]
