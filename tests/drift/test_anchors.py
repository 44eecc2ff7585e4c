"""What an anchor has become: this source, this edit, this diagnosis."""

import pytest

from patcher.drift.adapt import adapted
from patcher.drift.diagnose import diagnose
from tests.memory import FILE, Memory, patch, source

OTHER = "vllm/other.py"
SEED = {
    "scope": "State.add",
    "find": "($REQ.num_computed_tokens - 1) // self.config.block_size",
    "replace": "($REQ.num_computed_tokens - 1) // self.config.mamba_block_size",
}
STATE = source("""
    class State:
        def add(self, request):
            self.count += 1
            return (request.num_computed_tokens - 1) // self.config.block_size
""")


def diagnosis(files, *edits, **keys):
    planned = Memory(files).plan(patch("p", *edits, **keys))
    (outcome,) = planned.outcomes
    assert outcome.state == "drifted"
    return diagnose(planned).get(outcome.problems[0])


def function(*lines):
    return "def f(self, a, b):\n" + "".join(f"    {line}\n" for line in lines)


def proposed(files, edit):
    found = diagnosis(files, edit)
    assert found.proposal, found.obstacle
    return adapted(found.proposal.shape, found.proposal)


def test_a_renamed_attribute_is_the_nearest():
    (near,) = diagnosis(STATE.replace("computed", "cached"), SEED).candidates
    assert (near.file, near.line) == (FILE, 4)
    assert near.wanted == "($REQ.num_computed_tokens - 1) // self.config.block_size"
    assert near.found == "(request.num_cached_tokens - 1) // self.config.block_size"


@pytest.mark.parametrize(
    ("find", "code", "upstream", "new_find", "new_code"),
    [
        ("g(old, 1)", "g(old + 1, 1)", "g(new, 1)", "g(new, 1)", "g(new + 1, 1)"),
        ("g(x=x, y=1)", "g(x=x, y=x)", "g(x=z, y=1)", "g(x=z, y=1)", "g(x=z, y=z)"),
        ("g(a, size=b)", "g(a, size=2)", "g(a, n=b)", "g(a, n=b)", "g(a, n=2)"),
        ("g(a, b)", "h(g(a, b))", "g(a, b, c)", "g(a, b, c)", "h(g(a, b, c))"),
        ("g(a, b)", "g(a, b, 3)", "g(a, b, k=1)", "g(a, b, k=1)", "g(a, b, 3, k=1)"),
        ("a.run()", "a.run() or 1", "a.run(k=1)", "a.run(k=1)", "a.run(k=1) or 1"),
        (
            "a.go($$$A, k=b)",
            "a.go($$$A, k=0)",
            "a.run(1, 2, k=b)",
            "a.run($$$A, k=b)",
            "a.run($$$A, k=0)",
        ),
        (
            "log.put(f'{old}!')",
            "log.put(f'{old}?')",
            "log.put(f'{new}!')",
            "log.put(f'{new}!')",
            "log.put(f'{new}?')",
        ),
    ],
)
def test_upstreams_change_is_carried_into_the_new_code(find, code, upstream, new_find, new_code):
    shape = proposed(function(upstream), {"scope": "f", "find": find, "replace": code})
    assert (shape.anchor.text, shape.code.text) == (new_find, new_code)


@pytest.mark.parametrize(
    ("upstream", "new_code"),
    [
        ("a.pool.take(a, b, 64)", "a.pool.take(0, b, 64)"),
        ("a.pool.take(a, b, flag, 128)", "a.pool.take(0, b, flag, 128)"),
        ("a.pool.take(a, c, flag, 64), b", "a.pool.take(0, c, flag, 64)"),
    ],
)
def test_other_changes_are_carried_once_a_base_shows_the_code_to_be_new(upstream, new_code):
    find = "a.pool.take(a, b, flag, 64)"
    edit = {"scope": "f", "find": find, "replace": "a.pool.take(0, b, flag, 64)"}
    assert diagnosis(function(upstream), edit).wants_base

    new, base = (Memory(function(code)).plan(patch("p", edit)) for code in (upstream, find))
    found = diagnose(new, base)[new.outcomes[0].problems[0]].proposal
    assert adapted(found.shape, found).code.text == new_code


def test_an_attribute_keeps_its_name_on_another_owner():
    edit = {"scope": "f", "find": "n = a.size * 2", "after": "check(a.size, b.size)"}
    shape = proposed(function("n = a.width * 2", "return b.size"), edit)
    assert shape.code.text == "check(a.width, b.size)"


def test_a_signature_gains_a_parameter():
    edit = {"find": "def f(self, a):", "replace": "def f(self, a=None):"}
    shape = proposed("def f(self, a, *, b: int = 1):\n    pass\n", edit)
    assert shape.code.text == "def f(self, a=None, *, b: int = 1):"


def test_a_rename_in_the_condition_above_a_site_is_carried():
    edit = {"scope": "f", "under": ["if self.is_on:"], "find": "a.run()", "after": "self.is_on = 0"}
    shape = proposed(function("if self.is_active:", "    a.run()"), edit)
    assert (shape.under[0].text, shape.code.text) == ("if self.is_active:", "self.is_active = 0")


def test_exact_text_with_a_renamed_name():
    edit = {
        "file": "vllm/k.cu",
        "find_text": "int n = rows * cols;",
        "replace": "long n = rows * cols;",
    }
    shape = proposed({"vllm/k.cu": "{\n  int n = rows * width;\n}\n"}, edit)
    assert (shape.anchor, shape.code) == ("int n = rows * width;", "long n = rows * width;")


@pytest.mark.parametrize(
    ("lines", "edit", "obstacle"),
    [
        (["a.run(x, 1)", "a.run(y, 1)"], {"find": "a.run(z, 1)"}, "2 candidates are equally near"),
        (["a.run(x, 1)", "a.run(x, 1)"], {"find": "a.run(z, 1)"}, "would have 2 sites"),
        (["v = norm(v)", "return k, v"], {"find": "k = norm(k)"}, "`k` is still used"),
        (["a.run()"], {"find": "a.run()", "under": ["if b:"]}, "not under `if b:`"),
        (["a.run(1)", "a.run(1, k=2)"], {"find": "a.run(1)", "count": 2}, "only some of its sites"),
        (["a.run(b, k=1)"], {"find": "a.run(b)", "replace": "b.other()"}, "upstream added `k=1`"),
        (["a.run(b, c)"], {"find": "a.run(b)", "replace": "a.run(0, b)"}, "upstream added `c`"),
    ],
)
def test_it_does_not_guess(lines, edit, obstacle):
    action = {} if "replace" in edit else {"after": "done = 1"}
    found = diagnosis(function(*lines), {"scope": "f"} | edit | action)
    assert found.candidates and not found.proposal
    assert obstacle in found.obstacle


def test_where_nothing_is_near_there_is_no_candidate():
    assert diagnosis(STATE.replace("return (", "return  # ("), SEED).candidates == ()


@pytest.mark.parametrize(
    ("files", "place"),
    [
        ({FILE: STATE.replace("def add", "def add_request")}, (FILE, "State.add_request")),
        ({FILE: STATE.replace("State", "Ledger")}, (FILE, "Ledger.add")),
        ({FILE: STATE.replace("State", "Base") + "class State(Base): ...\n"}, (FILE, "Base.add")),
        ({FILE: "", OTHER: STATE}, (OTHER, "State.add")),
        ({"vllm/m/__init__.py": STATE}, ("vllm/m/__init__.py", "State.add")),
        ({OTHER: STATE.replace("computed", "cached")}, (OTHER, "State.add")),
        (
            {FILE: STATE.replace("def add", "def add(s): s._seed()\n    def _seed")},
            (FILE, "State._seed"),
        ),
    ],
)
def test_a_scope_or_a_file_that_moved(files, place):
    shape = proposed(files, SEED)
    assert (shape.file, shape.scope) == place


def test_two_copies_of_a_moved_scope_are_both_shown():
    found = diagnosis({"vllm/a.py": STATE, "vllm/b.py": STATE}, SEED)
    assert [candidate.file for candidate in found.candidates] == ["vllm/a.py", "vllm/b.py"]
    assert not found.proposal


def test_a_common_line_in_an_unrelated_function_is_not_adopted():
    files = {FILE: "", OTHER: "class Pool:\n    def free(self):\n        self.count += 1\n"}
    edit = {"scope": "State.add", "find": "self.count += 1", "after": "done = 1"}
    assert not diagnosis(files, edit).proposal


@pytest.mark.parametrize(
    ("text", "edit"),
    [
        (STATE.replace("self.config.block_size", "mamba_block_size"), SEED),
        (
            function("a.start(b, 1)", "a.limit.set(b, hard=True)"),
            {"scope": "f", "find": "a.start(b)", "after": "a.limit.set(b, hard=True)"},
        ),
    ],
)
def test_a_fix_that_looks_upstreamed(text, edit):
    found = diagnosis(text, edit)
    assert found.candidates[0].is_fix and not found.proposal


def test_each_variant_is_tried():
    variants = [{"find": "quite.other(thing)"}, {"find": "a.run(x, 1)"}]
    shape = proposed(function("a.run(y, 1)"), {"after": "done = 1", "variant": variants})
    assert (shape.variant, shape.anchor.text) == (1, "a.run(y, 1)")


def test_a_need_is_never_reworded():
    need = {"file": FILE, "find": "self.total += 1"}
    found = diagnosis(STATE, SEED, need=[need])
    assert found.candidates[0].found == "self.count += 1"
    assert not found.proposal


def test_a_need_for_a_scope_follows_its_name_and_no_other():
    files = {FILE: STATE + "def get_pool_sizes(): ...\n", OTHER: "def get_pool_size(): ...\n"}
    found = diagnosis(files, SEED, need=[{"file": FILE, "scope": "get_pool_size"}]).proposal
    assert (found.file, found.scope) == (OTHER, "get_pool_size")


def test_blocks_are_undone_and_lines_are_those_on_disk():
    target = Memory(STATE.replace("computed", "cached"))
    decoy = "n = (request.num_computed_tokens_ - 1) // self.config.block_size"
    target.apply(patch("other", {"find": "self.count += 1", "after": decoy}))
    planned = target.plan(patch("p", SEED))
    near = diagnose(planned)[planned.outcomes[1].problems[0]].proposal
    assert "num_cached_tokens" in target.text().splitlines()[near.line - 1]


def test_lower_layers_are_applied():
    lower = patch("lower", {"find": "self.count += 1", "after": "self.queue.push(request, 1)"})
    upper = patch("upper", {"find": "self.queue.push(request)", "after": "x = 1"}, follows="lower")
    planned = Memory(STATE).plan(lower, upper)
    assert (
        diagnose(planned)[planned.outcomes[1].problems[0]].proposal.found
        == "self.queue.push(request, 1)"
    )


def test_only_files_that_could_hold_the_anchor_are_parsed(monkeypatch):
    from patcher.syntax import source as module

    parsed, parse = [], module.parse_python
    monkeypatch.setattr(module, "parse_python", lambda text: parsed.append(text) or parse(text))
    files = {f"vllm/f{n}.py": f"unrelated = {n}\n" for n in range(50)} | {OTHER: STATE}
    assert diagnosis(files, SEED).proposal
    assert not any("unrelated" in text for text in parsed)


def test_a_file_that_does_not_parse_is_passed_over():
    assert proposed({"vllm/a.py": STATE + "(", OTHER: STATE}, SEED).file == OTHER


WANTS = source("""
    class C:
        def wants(self) -> bool:
            if self.model is not None and self.model.is_exotic:
                self.warn()
            return False
""")
EARLY = {
    "scope": "C.wants",
    "find": "if self.model is not None and self.model.is_exotic:",
    "before": "if self.flag:\n    return True",
}


def extracted(call, returns):
    header = (
        f"    def wants(self) -> bool:\n        {call}\n\n    def missing(self) -> {returns}:\n"
    )
    return WANTS.replace("    def wants(self) -> bool:\n", header)


def with_base(old, new, edit):
    base, planned = (Memory(text).plan(patch("p", edit)) for text in (old, new))
    (found,) = diagnose(planned, base).values()
    return found


@pytest.mark.parametrize(
    ("call", "returns", "obstacle"),
    [
        ("return bool(self.missing())", "list[str]", "gives its callers something else"),
        ("self.missing()\n        return False", "bool", "would leave missing but not C.wants"),
    ],
)
def test_a_return_does_not_follow_its_anchor_into_another_contract(call, returns, obstacle):
    new = extracted(call, returns)
    assert obstacle in with_base(WANTS, new, EARLY).obstacle
    assert obstacle in diagnosis(new, EARLY).obstacle
    assert with_base(WANTS, new, EARLY | {"before": "self.note()"}).proposal


def test_a_return_follows_its_anchor_into_a_helper_whose_result_is_returned():
    assert with_base(WANTS, extracted("return self.missing()", "bool"), EARLY).proposal


TWINS = function("q = scale(a, self.q_norm)", "k = scale(b, self.k_norm)")
CLAMP = {"find": "q = scale(a, self.q_norm)", "replace": "q = scale(a, self.q_norm, clamp=True)"}


def test_a_neighbours_change_is_not_called_the_fix():
    new = function("k = scale(b, self.k_norm, clamp=True)")
    assert not with_base(TWINS, new, CLAMP).looks_fixed
    new = function("q = scale(a, self.q_norm, clamp=1)", "k = scale(b, self.k_norm)")
    assert with_base(TWINS, new, CLAMP).looks_fixed


def test_another_argument_than_the_edits_is_not_called_the_fix():
    assert not diagnosis(function("q = scale(a, self.q_norm, eps=0)"), CLAMP).looks_fixed


def test_an_attribute_does_not_follow_its_name_into_a_call():
    edit = {"find": "self.model.mm_config", "replace": "self.model.mm_config or b"}
    old = function("config = self.model.mm_config")
    assert with_base(old, old.replace("mm_config", "get_mm_config"), edit).proposal
    found = with_base(old, old.replace("mm_config", "get_mm_config()"), edit)
    assert "is called" in found.obstacle


@pytest.mark.parametrize(
    ("header", "owner", "kind"), [("class C:", "", ": bool"), ("def C(self):", "self.", "")]
)
def test_the_statement_that_still_assigns_the_name_is_the_nearest(header, owner, kind):
    lines = [f"echo{kind} = True", f"mark{kind} = pick(1) or None", f"_mark_skipped{kind} = False"]
    text = header + "".join(f"\n    {owner}{line}" for line in lines) + "\n"
    old, new = (f"{owner}mark{kind} = {value}" for value in (True, False))
    found = diagnosis(text, {"scope": "C", "find": old, "replace": new})
    assert not found.looks_fixed
    assert [near.line for near in found.candidates] == [3]


def test_the_very_anchor_in_its_own_file_is_shown_however_remote_its_scope():
    text = source("""
        def device_info():
            return psutil.virtual_memory().available
        class Snapshot:
            def measure(self):
                self.free = 0
    """)
    find = "psutil.virtual_memory().available"
    found = diagnosis(text, {"scope": "Snapshot.measure", "find": find, "replace": f"{find} - 4"})
    assert [near.scope for near in found.candidates] == ["device_info"]
    assert not found.proposal
