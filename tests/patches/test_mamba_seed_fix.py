"""mamba-seed-fix on real files: its effect, and which changes upstream it survives."""

import ast
import codecs
import re
from types import SimpleNamespace

import pytest

from patcher.registry.discovery import BUILT_IN
from patcher.registry.load import load_patch
from tests.conftest import fetched
from tests.memory import Memory

PATCH = load_patch(BUILT_IN / "mamba-seed-fix" / "patch.toml")
FILE = "vllm/v1/worker/gpu/model_states/mamba_hybrid.py"
SITE = "(new_req_data.num_computed_tokens - 1) // self.cache_config.block_size"
DEF = "    def add_request("


def real(version="0.31.0"):
    return Memory({path: fetched(version).read(path) for path in (FILE, "vllm/config/cache.py")})


class Cell:
    """Stands for a tensor, and for each of its elements."""

    def __getitem__(self, index):
        return self

    def __setitem__(self, index, value):
        self.value = value

    def fill_(self, value):
        self.value = value


def seeded_index(target, hit):
    """Run the file's own `add_request`, with a drafter's block of 64 and a mamba block of 1024."""
    tree = ast.parse(target.data[FILE])
    state = next(node for node in tree.body if getattr(node, "name", "") == "MambaHybridModelState")
    state.body = [node for node in state.body if getattr(node, "name", "") == "add_request"]
    tree.body, base = [state], type("Base", (), {"add_request": lambda *_: None})
    scope = {"NewRequestData": object, state.bases[0].id: base}
    exec(compile(tree, FILE, "exec"), scope)
    made = scope[state.name]()
    made.cache_config = SimpleNamespace(block_size=64, mamba_block_size=1024)
    made._align_mode, made._mamba_state_idx_gpu, made.num_accepted_tokens_gpu = True, Cell(), Cell()
    made.add_request(0, SimpleNamespace(num_computed_tokens=hit))
    return made._mamba_state_idx_gpu.value


@pytest.mark.parametrize("version", ["0.25.0", "0.31.0"])
def test_the_index_is_wrong_before_and_right_after(version):
    target = real(version)
    assert [seeded_index(target, hit) for hit in (1024, 8192)] == [15, 127]
    target.apply(PATCH)
    assert [seeded_index(target, hit) for hit in (1024, 8192)] == [0, 7]


def deeper(text):
    return re.sub(r"(?m)^( +)", r"\1\1", text)


HARMLESS = {
    "wrapped": lambda text: text.replace(SITE, SITE.replace(" // ", "\n  // ")),
    "commented": lambda text: text.replace(SITE, SITE.replace(" - 1", "  # why\n - 1")),
    "new class": lambda text: text.replace("\nclass ", "\nclass New: pass\nclass ", 1),
    "new statement": lambda text: text.replace(
        "        super().add_r", "        pass\n        super().add_r"
    ),
    "deeper": deeper,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: codecs.BOM_UTF8.decode() + text,
    "in a string": lambda text: text.replace(
        "        super().add_r", f"        '{SITE}'\n        super().add_r"
    ),
    "in another function": lambda text: text.replace(
        DEF, f"    def f(self, new_req_data): {SITE}\n{DEF}"
    ),
}
BREAKING = {
    "removed": lambda text: text.replace(SITE, "0"),
    "renamed": lambda text: text.replace(SITE, SITE.replace("computed", "cached")),
    "doubled": lambda text: text.replace(SITE, f"{SITE}, {SITE}"),
    "moved out": lambda text: text.replace(DEF, f"{DEF}self): pass\n    def other("),
    "only a comment": lambda text: text.replace(SITE, f"0  # {SITE}"),
}


def changed(change):
    target = real()
    text = change(target.text(FILE))
    assert text != target.text(FILE)
    target.data[FILE] = text.encode()
    return target, text


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_change_still_applies_and_keeps_every_other_byte(name):
    target, text = changed(HARMLESS[name])
    assert target.apply(PATCH)[PATCH.id].state == "pending"
    assert seeded_index(target, 8192) == 7
    above, _, below = re.split(r" *# patcher:.*\n", target.text(FILE))
    assert text.startswith(above) and text.endswith(below)
    assert text[len(above) : -len(below)].count("\n") <= 2
    target.revert()
    assert target.text(FILE) == text


@pytest.mark.parametrize("name", BREAKING)
def test_a_breaking_change_is_drift(name):
    planned = changed(BREAKING[name])[0].plan(PATCH)
    assert (planned.outcomes[0].state, planned.writes) == ("drifted", ())
