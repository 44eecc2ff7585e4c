"""A diff finds its installed files from wherever it was made, or says why it cannot."""

from pathlib import Path

import pytest

from patcher.errors import CannotRun
from patcher.registry.load import parse_patch
from tests.memory import Memory

OLD, NEW, OTHER = "a = 1\n", "a = 2\n", "z = 0\n"
INSTALLED = {
    "vllm/__init__.py": "",
    "vllm/knobs.py": OLD,
    "vllm/benchmarks/serve.py": OLD,
    "vllm/v1/core/pool.py": OLD,
    "vllm/v1/core/utils.py": OLD,
    "vllm/v1/utils.py": OTHER,
    "vllm/one/twin.py": OLD,
    "vllm/two/twin.py": OLD,
    "aiter/ops.py": OLD,
    "aiter_meta/csrc/k.cu": OLD,
    "solo.py": OLD,
}


def change(path, new_path=None):
    new_path = new_path or path
    return f"--- {path}\n+++ {new_path}\n@@ -1 +1 @@\n-{OLD}+{NEW}"


def add(path, line=NEW, old="/dev/null"):
    return f"--- {old}\n+++ b/{path}\n@@ -0,0 +1 @@\n+{line}"


def load(text, root=None):
    if root is None:
        return parse_patch(text, Path("p.diff"))
    toml = f"format = 1\ndiff = 'x.diff'\nroot = '{root}'"
    return parse_patch(toml, Path("p/patch.toml"), files={"x.diff": text.encode()})


def changed_by(patch):
    """Return the files that a patch changes, having seen it stay applied and revert."""
    target = Memory(INSTALLED)
    outcome = target.apply(patch)["p"]
    assert outcome.state == "pending", outcome.detail
    assert target.states(patch) == {"p": "applied"}
    changed = {part.file for part in outcome.patch.diffs}
    assert all(target.read(path) != INSTALLED.get(path, "").encode() for path in changed)
    target.revert()
    assert {path: target.read(path) for path in changed} == {
        path: Memory(INSTALLED).read(path) for path in changed
    }
    return changed


KNOBS, POOL = "vllm/knobs.py", "vllm/v1/core/pool.py"


@pytest.mark.parametrize(
    ("text", "files"),
    [
        (change("a/knobs.py") + change("a/v1/core/pool.py"), {KNOBS, POOL}),
        (change("a/benchmarks/serve.py"), {"vllm/benchmarks/serve.py"}),
        (change("a/core/pool.py") + add("core/new.py"), {POOL, "vllm/v1/core/new.py"}),
        (add("v1/new.py"), {"vllm/v1/new.py"}),
        (change("pool.py.orig", "pool.py"), {POOL}),
        (change("original/pool.py", "pool.py"), {POOL}),
        (change("/tmp/before.py", "pool.py"), {POOL}),
        (change("utils.py"), {"vllm/v1/core/utils.py"}),
        (change(KNOBS, "vllm/knobs_fixed.py"), {KNOBS}),
        (add("vllm/new.py", old="a/vllm/new.py"), {"vllm/new.py"}),
        (
            change("a/aiter/ops.py") + change("a/csrc/k.cu"),
            {"aiter/ops.py", "aiter_meta/csrc/k.cu"},
        ),
        (change("a/kernels/python/aiter/ops.py"), {"aiter/ops.py"}),
        (change("solo.py"), {"solo.py"}),
        (
            change(KNOBS) + change("solo.py") + add("sitecustomize.py"),
            {KNOBS, "solo.py", "sitecustomize.py"},
        ),
        (add("vllm/new.py", "import mine\n") + add("mine.py"), {"vllm/new.py", "mine.py"}),
        (
            change(KNOBS) + change("benchmarks/serve.py") + change("setup.py") + add("demo.py"),
            {KNOBS},
        ),
    ],
)
def test_the_root_is_inferred(text, files):
    assert changed_by(load(text)) == files


@pytest.mark.parametrize(
    ("text", "root", "file"),
    [
        (change("twin.py"), "vllm/two", "vllm/two/twin.py"),
        (change("a/csrc/k.cu"), "aiter_meta/", "aiter_meta/csrc/k.cu"),
        (add("mine.py"), ".", "mine.py"),
    ],
)
def test_the_root_can_be_stated(text, root, file):
    assert changed_by(load(text, root)) == {file}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (change("twin.py"), r'vllm/one/twin\.py, vllm/two/twin\.py.*root = "vllm/one"'),
        (change(KNOBS) + change("a/csrc/attention.cu"), r"csrc/attention\.cu .* needs a rebuild"),
        (change(KNOBS) + change("my-tools/x.py"), r"my-tools/x\.py is in no package"),
        (change("benchmarks/other.py"), r"changes no installed file.*root"),
        (change("a/knobs.py") + "Only in b: n.bin\n", r"does not hold its text"),
    ],
)
def test_what_cannot_be_placed_is_refused(text, message):
    with pytest.raises(CannotRun, match=message):
        Memory(INSTALLED).plan(load(text))


@pytest.mark.parametrize(
    ("path", "named"), [("v1/utils.py", "vllm/v1/utils.py"), ("v1/gone.py", "vllm/v1/gone.py")]
)
def test_a_drift_names_the_installed_path(path, named):
    (outcome,) = Memory(INSTALLED).plan(load(change(path))).outcomes
    assert outcome.state == "drifted" and named in outcome.problems[0].lines[0]


def test_the_report_names_an_inferred_root_and_only_what_is_truly_skipped():
    (outcome,) = Memory(INSTALLED).plan(load(change("pool.py"))).outcomes
    assert outcome.notes == ["its paths are taken to start in vllm/v1/core/"]
