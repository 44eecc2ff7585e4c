"""The type check, with the real `ty`: what it refuses, what it warns of, and what it lets pass."""

import json
import sys

import pytest

from patcher.checks.types import ty
from tests.files import contents
from tests.memory import FILE, Memory, patch, patch_text, source

LIBRARY = source("""
    from collections import deque
    from dataclasses import dataclass
    from torch import nn

    LIMIT = 1

    def div(a, step): ...

    @dataclass
    class Config:
        size: int  # Some spell it sise.

        @property
        def area(self):
            return 1

    def by_position(a, /): ...

    async def later(): ...

    class Worker:
        def change(self, name, value):
            setattr(self, name, value)

    class Queue: ...

    class FirstInFirstOut(deque, Queue): ...

    class ByPriority(Queue): ...

    def queue() -> Queue: ...

    def count() -> int: ...

    class Base:
        def run(self, a): ...

    class Child(Base):
        only_in_child = also_in_child = 1
        def run(self, a, fast=False): ...

    class Layer(nn.Module):
        def __init__(self):
            self.width = 1

    class Sibling(Base): ...

    def prepare(layer, config):
        config.set_outside = layer.weight_from_outside = 1
        layer.register_buffer("registered", None)
""")
ENVS = source("""
    known = {"VLLM_A": 1}
    def __getattr__(name):
        if name in known:
            return known[name]
""")
MODULE = source("""
    import vllm.envs as envs
    from vllm import lib
    from vllm.lib import Base, Config, Layer, div
    from vllm.platforms import current_platform

    class Model(Layer):
        def step(self, config: Config, base: Base, maybe: Config | None, anything: object):
            self.an_old_fault
            pass
""")
PACKAGE = {
    "vllm/__init__.py": "",
    "vllm/lib.py": LIBRARY,
    "vllm/envs.py": ENVS,
    "vllm/platforms.py": source("""
        class Platform:
            def is_cuda(self): ...
            def __getattr__(self, name): ...
        current_platform = Platform()
    """),
    FILE: MODULE,
    "other/__init__.py": "",
    "other/masks.py": "def older(): ...\n",
    "lazy/__init__.py": "import sys\nsys.modules[__name__] = make()\n",
    "lazy/models.py": "class Known: ...\n",
}


def planned(*patches, files=PACKAGE):
    return Memory(files, type_check=True).plan(*patches).outcomes


def with_code(code, **keys):
    return planned(patch("p", {"find": "pass", "replace": code}, **keys))[0]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("self.height", "reads `self.height`, which Model does not have"),
        ("self.height += 1", "reads `self.height`, which Model does not have"),
        ("print('é', f'{maybe.length} ' 'm')", "reads `maybe.length`, which Config does not have"),
        ("lib.GONE", "reads `lib.GONE`, which vllm.lib does not have"),
        ("envs.VLLM_B", "reads `envs.VLLM_B`, which vllm.envs does not have"),
        ("div(1, 2, by=3)", "calls `div` wrongly: argument `by` does not match"),
        ("div(1, 2, div(1, 2))", "calls `div` wrongly: too many positional arguments"),
        ("div(1)", "calls `div` wrongly: no argument provided for required parameter `step`"),
        ("div(1, 2, a=1)", "calls `div` wrongly: multiple values"),
        ("Config(size=1, length=1)", "calls `Config` wrongly: argument `length`"),
        ("base.run(1, slow=True)", "calls `base.run` wrongly: argument `slow`"),
        ("from other.masks import newer", "imports `newer` from other.masks, which is not there"),
        ("import other.gone", "imports other.gone, which is not there"),
        ("current_platform.is_new()", "reads `current_platform.is_new`, which no platform has"),
        ("from os import gone", "imports `gone` from os, which the target's Python does not have"),
        ("import os; os.gone", "reads `os.gone`, which the target's Python does not have"),
        ("Config(1).area()", "calls `Config(1).area`, which is a property"),
        ("config.area = 2", "assigns to `config.area`, which is read-only"),
        ("lib.by_position(a=1)", "calls `lib.by_position` wrongly: positional-only"),
        ("lib.later()", "does not await `lib.later`"),
        ("if lib.later(): return", "does not await `lib.later`"),
        ("assert base and not lib.later()", "does not await `lib.later`"),
        ("for each in lib.later(): ...", "does not await `lib.later`"),
        ("with lib.later(): ...", "does not await `lib.later`"),
        ("len(lib.later())", "does not await `lib.later`"),
        ("lib.later()[0]", "does not await"),
        ("lib.later().size", "does not await the coroutine in `lib.later().size`"),
        ("lib.later() + 1", "does not await the coroutine in `lib.later() + 1`"),
        ("config.size = lib.later()", "does not await"),
        ("if base.run: return", "tests `base.run` without calling it"),
        ("if not lib.count: return", "tests `lib.count` without calling it"),
        ("from vllm import envs as e; e.VLLM_B", "reads `e.VLLM_B`, which vllm.envs does not"),
        ("import vllm.envs as envs; envs.VLLM_B", "reads `envs.VLLM_B`, which vllm.envs does not"),
        ("from .platforms import current_platform as p; p.is_new", "reads `p.is_new`, which no"),
        ("lib.Worker().confg", "reads `lib.Worker().confg`, which Worker does not have"),
        ("config.sise = 2", "assigns to `config.sise`, which Config does not have"),
        ("config.size()", "calls `config.size`, which is no function but of type `int`"),
    ],
)
def test_what_must_fail_is_refused(code, message):
    found = with_code(code)
    assert found.state == "drifted"
    assert found.detail.startswith(f"the new code {message}")
    assert found.problems[0].lines[:2] == (FILE, f"  {code}")


@pytest.mark.parametrize(
    ("code", "doubt"),
    [
        ("base.only_in_child", "Child has it"),
        ("lib.queue().rotate(1)", "deque has it"),
        ("base.run(1, fast=True)", "Child has a `run` of its own"),
        ("config.set_outside", "vllm/lib.py sets an attribute of that name"),
        ("anything.nowhere", "the value may be of another type"),
        ("if hasattr(lib, 'NEW'):\n    div(1, 2, 3)", "a test may keep it from running"),
        (
            "if not hasattr(lib, 'NEW'):\n    return\ndiv(1, 2, 3)",
            "a test may keep it from running",
        ),
        ("if config:\n    from other.masks import newer", "a test may keep it from running"),
        ("from lazy import Unknown", "lazy makes names as it runs"),
    ],
)
def test_what_may_fail_is_a_warning(code, doubt):
    found = with_code(code)
    assert found.state == "pending"
    assert [warning.message.partition("; but ")[2] for warning in found.warnings] == [doubt]


def test_one_cause_gives_one_warning_that_shows_every_line():
    (warning,) = with_code("base.only_in_child\nbase.also_in_child\nbase.only_in_child").warnings
    assert warning.lines == (FILE, "  base.only_in_child", "  base.also_in_child")


def test_code_that_works_passes_without_a_word():
    found = with_code(
        source("""
            print(self.width, self.training, config.size, maybe.size, lib.LIMIT, envs.VLLM_A)
            print(current_platform.is_cuda(), anything.size, self.an_old_fault)
            config.note = 1
            print(config.note)
            import asyncio
            task = asyncio.create_task(lib.later())
            waiting = lib.later()
            asyncio.run(waiting)
            asyncio.create_task(lib.later() if maybe else None)
            async def number() -> int: ...
            text: asyncio.Future[str] = number()
            print(lib.Worker().width, lambda envs: envs.OTHER, len(1), 1 + "")
            self.register_buffer("scale", None)
            print(self.scale)
            if hasattr(self, "height"):
                print(self.height)
            try:
                div(1, by=config.length)
            except (AttributeError, TypeError):
                div(1, 2)
            from other.masks import older
            from lazy import Known
            from absent import anything
            print(self.weight_from_outside, self.registered)
        """)
    )
    assert (found.state, found.detail) == ("pending", "")


@pytest.mark.parametrize(
    "code",
    [
        "self.height  # type: ignore",
        "div(  # type: ignore[call-arg]\n    1,\n    2,\n    by=3,\n)",
        "from other.masks import newer  # type: ignore",
    ],
)
def test_a_comment_leaves_a_line_out(code):
    assert with_code(code).detail == ""


def test_a_module_with_a_lazy_import_does_not_pass_for_having_any_name():
    files = PACKAGE | {"vllm/lib.py": LIBRARY + 'np = LazyLoader("np", globals(), "numpy")\n'}
    edit = patch("p", {"find": "pass", "replace": "lib.np, lib.GONE"})
    (problem,) = planned(edit, files=files)[0].problems
    assert "`lib.GONE`" in problem.message


def test_a_comment_at_the_top_of_upstreams_file_leaves_nothing_out():
    edit = patch("p", {"find": "pass", "replace": "self.height"})
    assert planned(edit, files=PACKAGE | {FILE: "# type: ignore\n" + MODULE})[0].state == "drifted"


def test_only_the_patch_that_wrote_the_line_is_blamed():
    wrong = patch("wrong", {"find": "pass", "replace": "self.height"})
    right = patch("right", {"find": "from vllm import lib", "after": "print(lib.LIMIT)"})
    assert [found.state for found in planned(right, wrong)] == ["pending", "drifted"]


@pytest.mark.parametrize(
    ("find", "replace", "use", "message"),
    [
        ("LIMIT = 1", "", "from vllm.lib import LIMIT", "imports `LIMIT` from vllm.lib"),
        ("LIMIT = 1", "MOST = 1", "lib.LIMIT", "reads `lib.LIMIT`"),
        ("self.width = 1", "self.breadth = 1", "lib.Layer().width", "reads `lib.Layer().width`"),
        ("def div(a, step):", "def div(a, step, more):", "lib.div(1, 2)", "calls `lib.div`"),
        ("size: int", "size: int\nmore: int", "lib.Config(1)", "calls `lib.Config`"),
        ("def div(a, step):", "def div(a, /, step):", "lib.div(a=1, step=2)", "calls `lib.div`"),
        ("def count() -> int: ...", "async def count(): ...", "lib.count()", "does not await"),
        (
            "def count() -> int: ...",
            "async def count(): ...",
            "def usage() -> int: return lib.count()",
            "does not await",
        ),
        ("def count() -> int: ...", "async def count(): ...", "lib.count() + 1", "does not await"),
        ("def count() -> int: ...", "count: int = 1", "lib.count()", "calls `lib.count`"),
    ],
)
def test_a_patch_may_not_take_away_what_another_file_uses(find, replace, use, message):
    edit = patch("p", {"file": "vllm/lib.py", "find": find, "replace": replace})
    assert planned(edit)[0].detail == ""
    found = planned(edit, files=PACKAGE | {"vllm/user.py": f"from vllm import lib\n{use}\n"})[0]
    assert found.state == "drifted"
    assert found.detail.startswith(f"it breaks code that {message}")
    assert found.problems[0].lines[:2] == ("vllm/user.py", f"  {use}")


def test_a_patch_may_not_delete_a_module_that_is_imported(cli, tmp_path):
    site = install(tmp_path, "print()")
    diff = "--- a/vllm/envs.py\n+++ /dev/null\n@@ -1,4 +0,0 @@\n"
    diff += "".join(f"-{line}\n" for line in ENVS.splitlines())
    (tmp_path / "patches/gone.diff").write_text(diff)
    ran = cli("check", "gone", "--target", site)
    assert ran.code == 1
    assert "it breaks code that imports vllm.envs" in ran.out + ran.err


def test_ty_does_not_run_for_a_patch_that_is_in_place_or_opts_out(monkeypatch):
    target = Memory(PACKAGE, type_check=True)
    right = patch("right", {"find": "pass", "replace": "self.width"})
    target.apply(right)
    monkeypatch.setitem(sys.modules, "ty", None)
    unchecked = patch("out", {"find": "from vllm import lib", "after": "lib.X"}, type_check=False)
    assert [found.detail for found in target.plan(right, unchecked).outcomes] == ["", ""]


def test_no_more_of_an_image_is_fetched_to_check_an_import():
    class Image(Memory):
        def has_fetched(self, package):
            return package == "other"

        def files(self, package):
            assert package in ("vllm", "other")
            return super().files(package)

    code = "import torch.gone\nfrom other.masks import newer"
    (found,) = (
        Image(PACKAGE, type_check=True).plan(patch("p", {"find": "pass", "replace": code})).outcomes
    )
    assert found.detail == "the new code imports `newer` from other.masks, which is not there"


def test_a_file_in_another_encoding_is_checked():
    removes = patch("p", {"file": "vllm/lib.py", "find": "LIMIT = 1", "replace": ""})
    user = b"# coding: latin-1\nfrom vllm.lib import LIMIT  # caf\xe9\n"
    (found,) = planned(removes, files=PACKAGE | {"vllm/user.py": user})
    assert found.detail.startswith("it breaks code that imports `LIMIT`")


CORNER = {"line": 1, "column": 1}
CRASH = {
    "check_name": "panic",
    "description": "it crashed",
    "location": {"path": FILE, "positions": {"begin": CORNER, "end": CORNER}},
}


def test_without_ty_the_run_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "ty", None)
    found = with_code("self.width")
    assert found.state == "unsure"
    assert found.detail == "the type check could not run: the package `ty` is not installed"


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo '[]'", "this version of ty does not report `missing-attribute`"),
        (f"echo '{json.dumps([CRASH])}'", "ty failed on a file: it crashed"),
        ("echo All checks passed", "ty's report is in an unknown format"),
        ("echo panic >&2; exit 101", "ty ended with exit code 101. panic"),
    ],
)
def test_a_ty_that_gives_no_real_answer_is_noticed(script, reason, tmp_path, monkeypatch):
    program = tmp_path / "ty"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setattr(ty, "_program", lambda: str(program))
    assert with_code("self.width").detail == f"the type check could not run: {reason}"


def test_without_a_scratch_folder_the_run_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert with_code("self.width").detail.startswith("the type check could not run: ")


def install(folder, code):
    """Write `PACKAGE` and a patch with some new code into a folder, and return the site folder."""
    files = {f"site/{path}": text for path, text in PACKAGE.items()}
    files["patches/p/patch.toml"] = patch_text({"find": "pass", "replace": code})
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder / "site"


@pytest.mark.parametrize("command", ["apply", "check"])
def test_commands_check_types_unless_told_not_to(command, cli, tmp_path):
    site = install(tmp_path, "self.height")
    before = contents(site)
    ran = cli(command, "p", "--target", site)
    assert (ran.code, contents(site)) == (1, before)
    assert "self.height" in ran.out + ran.err
    assert cli(command, "p", "--target", site, "--no-type-check").code == 0


def test_a_run_fails_if_the_check_cannot_run(cli, tmp_path, monkeypatch):
    site = install(tmp_path, "self.width")
    assert cli("check", "p", "--target", site).code == 0
    monkeypatch.setitem(sys.modules, "ty", None)
    assert cli("check", "p", "--target", site).code == 1
    assert cli("check", "p", "--target", site, "--no-type-check").code == 0
