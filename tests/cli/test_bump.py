"""`patcher rebase` over a bump: diffs, what upstream merged, and the table of all patches."""

import difflib
import shutil
import subprocess

import pytest

from tests.cli.test_rebase import fits, tree
from tests.memory import source
from tests.targets.releases.fixtures import home, index

__all__ = ["home", "index", "tree"]

POOL = source("""
    class Pool:
        def take(self, size):
            self.check(size)
            self.grow(size)
            self.free -= size
            return self.free
""")
HUNK = source("""
    --- a/vllm/pool.py
    +++ b/vllm/pool.py
    @@ -1,6 +1,6 @@
     class Pool:
         def take(self, size):
             self.check(size)
    -        self.grow(size)
    +        self.grow(min(size, 64))
             self.free -= size
             return self.free
""")
MAIL = source("""
    From 1234567890123456789012345678901234567890 Mon Sep 17 00:00:00 2001
    From: A Recipe <recipe@example.com>
    Subject: [PATCH] Cap the pool's growth

    Origin: https://example.com/pull/1
    ---
     tests/test_pool.py | 1 +
     vllm/pool.py       | 2 +-
     2 files changed, 2 insertions(+), 1 deletion(-)

    diff --git a/tests/test_pool.py b/tests/test_pool.py
    --- a/tests/test_pool.py
    +++ b/tests/test_pool.py
    @@ -1 +1,2 @@
     import vllm
    +import vllm.pool
    diff --git a/vllm/pool.py b/vllm/pool.py
    index 1111111..2222222 100644
""")
SIGNATURE = "-- \n2.43.0\n"
ANCHORED = source("""
    format = 1  # ours

    # Why we do this.
    [[edit]]
    file = "vllm/pool.py"
    scope = "Pool.take"
    find = "self.grow(size)"
    replace = "self.grow(min(size, 64))"
""")
CAPPED = POOL.replace("grow(size)", "grow(min(size, 64))")
NEW_CONTEXT = POOL.replace("check(size)", "check(size, strict=True)")
REWRITTEN = POOL.replace("self.grow(size)", "for page in range(size):\n            self.add(page)")


@pytest.fixture
def put(tmp_path):
    """`put("cap.diff", TEXT)` writes a file under `patches/`, which has no built-in company."""

    def write(name, text):
        path = tmp_path / "patches" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return write


@pytest.fixture
def bump(cli, tmp_path):
    """Run `rebase` with no ID on the patches under `patches/` alone."""

    def run(*options):
        built_in = [p["id"] for p in cli("list", "--json").json["patches"] if p["built_in"]]
        return cli("rebase", *(f"--skip={name}" for name in built_in), *options)

    return run


def applied(cli, target, *names, module="pool"):
    assert cli("apply", *names, "--target", target).code == 0
    lines = (target / f"vllm/{module}.py").read_text().splitlines(keepends=True)
    return "".join(line for line in lines if "# patcher:" not in line)


def results(ran):
    return {patch["id"]: patch["result"] for patch in ran.json["patches"]}


def test_a_diff_stays_a_diff_with_its_header_and_its_other_files(cli, tree, put):
    path = put("cap.patch", MAIL + HUNK + SIGNATURE)
    old, new = tree("old", pool=POOL), tree("new", pool=NEW_CONTEXT)
    assert cli("apply", "cap", "--target", new).code == 1
    assert cli("rebase", "cap", "--target", new, "--base", old).code == 0
    assert path.read_text() == MAIL + HUNK + SIGNATURE

    assert cli("rebase", "cap", "--write", "--target", new, "--base", old).code == 0
    header, _, rest = path.read_text().partition("index ")
    assert header == MAIL.partition("index ")[0]
    assert rest.partition("\n")[2] == HUNK.replace("(size)", "(size, strict=True)", 1) + SIGNATURE
    assert applied(cli, new, "cap") == NEW_CONTEXT.replace("grow(size)", "grow(min(size, 64))")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_applies_the_new_diff_and_agrees_with_its_hashes(cli, tree, put):
    path = put("cap.patch", MAIL + HUNK + SIGNATURE)
    old, new = tree("old", pool=POOL), tree("new", pool=NEW_CONTEXT)
    assert cli("rebase", "cap", "--write", "--target", new, "--base", old).code == 0

    def git(*words):
        return subprocess.run(["git", *words], cwd=new, check=True, capture_output=True, text=True)

    before = git("hash-object", "vllm/pool.py").stdout[:7]
    git("apply", "--exclude=tests/*", path)
    assert f"index {before}..{git('hash-object', 'vllm/pool.py').stdout[:7]} " in path.read_text()


@pytest.mark.parametrize(
    "text",
    [
        HUNK.replace("\n", "\r\n"),
        HUNK.removesuffix("\n"),
        HUNK.replace("a/vllm/pool.py", "vllm/pool.py.orig").replace("b/vllm", "vllm"),
        HUNK.replace("/vllm/", "/"),
    ],
    ids=["crlf", "no last newline", "orig", "inside the package"],
)
def test_any_way_of_saving_the_diff(cli, tree, put, text):
    path = put("cap.diff", text)
    old, new = tree("old", pool=POOL), tree("new", pool=NEW_CONTEXT)
    assert cli("rebase", "cap", "--write", "--target", new, "--base", old).code == 0
    assert path.read_bytes().decode() == (
        text.replace("(size)", "(size, strict=True)", 1) + "\n" * (text[-1] != "\n")
    )


def test_two_commits_of_one_file_become_one_and_the_diffstats_follow(cli, tree, put):
    def commit(number, hunk):
        return (
            f"From {str(number) * 40} Mon Sep 17 00:00:00 2001\nSubject: Step {number}\n\n---\n"
            " vllm/pool.py | 2 +-\n 1 file changed, 1 insertion(+), 1 deletion(-)\n\n"
            f"diff --git a/vllm/pool.py b/vllm/pool.py\n{hunk}{SIGNATURE}\n"
        )

    second = HUNK.replace("-        self.grow(size)\n+", " ")
    second = second.replace(
        "         return self.free", "-        return self.free\n+        return 0"
    )
    path = put("cap.patch", commit(1, HUNK) + commit(2, second))
    old, new = tree("old", pool=POOL), tree("new", pool=NEW_CONTEXT)
    assert cli("rebase", "cap", "--write", "--target", new, "--base", old).code == 0
    text = path.read_text()
    assert " vllm/pool.py | 4 ++--\n 1 file changed, 2 insertions(+), 2 deletions(-)\n" in text
    assert (text.count("file changed"), text.count("Subject: Step")) == (1, 2)
    assert applied(cli, new, "cap").endswith("64))\n        self.free -= size\n        return 0\n")


def test_context_that_is_not_utf8_leaves_the_diff_as_it_was(cli, tree, put):
    path = put("cap.diff", HUNK.replace(".py", ".cu"))
    old, new = tree("old"), tree("new")
    (old / "vllm/pool.cu").write_text(POOL)
    (new / "vllm/pool.cu").write_bytes(POOL.replace("check", "pr\xfcfe").encode("latin-1"))
    ran = cli("rebase", "cap", "--write", "--target", new, "--base", old)
    assert (ran.code, path.read_text()) == (1, HUNK.replace(".py", ".cu"))
    assert "not UTF-8" in ran.out


def test_a_folders_diff_and_its_edits_are_both_mended(cli, tree, put):
    put("cap/cap.diff", HUNK)
    edit = '[[edit]]\nfile = "vllm/b.py"\nfind = "limit(rows, 1)"\nreplace = "limit(rows, 2)"\n'
    put("cap/patch.toml", f'format = 1\ndiff = "cap.diff"\n{edit}')
    code = "def limit(a, b): pass\nrows = 1\nlimit(rows, 1)\n"
    old = tree("old", pool=POOL, b=code)
    new = tree("new", pool=NEW_CONTEXT, b=code.replace("rows", "num_rows"))
    assert cli("rebase", "cap", "--write", "--target", new, "--base", old).code == 0
    assert "limit(num_rows, 2)" in applied(cli, new, "cap", module="b")


@pytest.mark.parametrize(
    ("modules", "module"),
    [
        ({"pool": POOL.replace("size", "count")}, "pool"),
        ({"block_pool": NEW_CONTEXT}, "block_pool"),
        ({"pool": "from vllm.blocks import Pool\n", "blocks": POOL}, "blocks"),
    ],
    ids=["renamed variable", "renamed file", "moved class"],
)
def test_where_the_merge_conflicts_anchors_take_over(cli, tree, put, modules, module):
    path = put("cap.diff", HUNK)
    old, new = tree("old", pool=POOL), tree("new", **modules)
    assert cli("rebase", "cap", "--write", "--target", new, "--base", old).code == 0
    assert path.read_text().startswith(f"--- a/vllm/{module}.py\n+++ b/vllm/{module}.py\n@@")
    wanted = modules[module].replace("grow(size)", "grow(min(size, 64))")
    assert applied(cli, new, "cap", module=module) == wanted.replace(
        "w(count)", "w(min(count, 64))"
    )


def test_anchors_do_not_take_a_change_into_another_statement(cli, tree, put):
    put("cap.diff", HUNK.replace("self.grow", "size = self.grow"))
    old = tree("old", pool=POOL.replace("self.grow", "size = self.grow"))
    new = tree("new", pool=POOL.replace("self.grow(size)", "self.log.add(kind, self.grow(size))"))
    assert cli("rebase", "cap", "--target", new, "--base", old).code == 1


def test_anchors_do_not_take_a_change_of_a_value_to_a_method(cli, tree, put):
    put(
        "cap.diff",
        HUNK.replace("self.grow(size)", "size = self.page.size").replace(
            "self.grow(min(size, 64))", "size = self.page.size or 64"
        ),
    )
    old = tree("old", pool=POOL.replace("self.grow(size)", "size = self.page.size"))
    new = tree("new", pool=POOL.replace("self.grow(size)", "size = self.page.size()"))
    assert cli("rebase", "cap", "--target", new, "--base", old).code == 1


def test_anchors_do_not_take_a_change_under_another_header(cli, tree, put):
    put("cap.diff", HUNK)
    guarded = POOL.replace("self.grow", "if self.is_draft:\n            self.grow")
    old, new = tree("old", pool=POOL), tree("new", pool=guarded)
    assert cli("rebase", "cap", "--target", new, "--base", old).code == 1


def test_a_conflict_shows_both_sides_and_saves_nothing(cli, tree, put):
    path = put("cap.diff", HUNK)
    old, new = tree("old", pool=POOL), tree("new", pool=REWRITTEN)
    ran = cli("rebase", "cap", "--write", "--target", new, "--base", old)
    assert (ran.code, path.read_text()) == (1, HUNK)
    assert (
        "  vllm/pool.py:4: upstream changed these lines\n"
        "    the diff  -        self.grow(size)\n"
        "              +        self.grow(min(size, 64))\n"
        "    upstream  -        self.grow(size)\n"
        "              +        for page in range(size):\n"
    ) in ran.out


def test_an_edit_that_is_left_shows_what_upstream_did_at_its_site(cli, tree, put):
    put("cap/patch.toml", ANCHORED)
    old, new = tree("old", pool=POOL), tree("new", pool=REWRITTEN)
    ran = cli("rebase", "cap", "--target", new, "--base", old)
    assert ran.code == 1
    assert "+        for page in range(size):" in ran.out


def test_a_clean_merge_that_fails_a_check_is_not_saved(cli, tree, put):
    text = HUNK.replace("64", "LIMIT")
    path = put("cap.diff", text)
    old, new = tree("old", pool=POOL + "LIMIT = 64\n"), tree("new", pool=NEW_CONTEXT)
    ran = cli("rebase", "cap", "--write", "--target", new, "--base", old)
    assert (ran.code, path.read_text()) == (1, text)
    assert "LIMIT" in ran.out.partition("With this change:")[2]


def publish(index, **releases):
    for name, text in releases.items():
        index.publish(f"0.{name[1:]}.0", sources={"vllm/pool.py": text})


@pytest.mark.parametrize(
    ("name", "text", "saved"),
    [
        ("cap.diff", HUNK, "Applied-Upstream: 0.34.0\n" + HUNK),
        (
            "cap.patch",
            MAIL + HUNK,
            MAIL.replace("\n---\n", "\nApplied-Upstream: 0.34.0\n---\n") + HUNK,
        ),
        ("cap/patch.toml", ANCHORED, ANCHORED.replace("ours\n", 'ours\nmerged = "0.34.0"\n')),
    ],
    ids=["diff", "mail", "toml"],
)
def test_the_release_that_merged_it_is_written_down(cli, tree, put, index, name, text, saved):
    path = put(name, text)
    publish(index, v33=POOL, v34=CAPPED, v35=CAPPED, v36=REWRITTEN)
    old, new = (
        tree("old", pool=POOL, _version="__version__ = '0.33.0'\n"),
        tree("n", pool=REWRITTEN),
    )
    ran = cli("rebase", "cap", "--write", "--json", "--target", new)
    assert (ran.code, ran.json["merged"], ran.states) == (0, "0.34.0", {"cap": "upstream"})
    assert path.read_text() == saved
    assert fits(cli, old, name="cap")


def test_a_diff_that_was_merged_beside_another_change_is_found(cli, tree, put, index):
    put("cap.diff", HUNK)
    publish(index, v33=POOL, v34=NEW_CONTEXT, v35=CAPPED.replace("k(size)", "k()"), v36=REWRITTEN)
    ran = cli("rebase", "cap", "--json", "--target", tree("new", pool=REWRITTEN))
    assert (ran.code, ran.json["merged"]) == (0, "0.35.0")


def test_a_named_base_is_walked_from_too(cli, tree, put, index):
    put("cap.diff", HUNK)
    publish(index, v31=CAPPED, v34=CAPPED, v36=REWRITTEN)
    old = tree("old", pool=POOL, _version="__version__ = '0.33.0'\n")
    ran = cli("rebase", "cap", "--json", "--base", old, "--target", tree("new", pool=REWRITTEN))
    assert ran.json["merged"] == "0.34.0"


def test_a_fix_that_upstream_took_back_is_not_called_merged(cli, tree, put, index):
    path = put("cap.diff", HUNK)
    publish(index, v33=POOL, v34=CAPPED, v36=NEW_CONTEXT)
    ran = cli("rebase", "cap", "--write", "--target", tree("new", pool=NEW_CONTEXT))
    assert (ran.code, path.read_text()) == (1, HUNK)
    assert "taken back" in ran.out


def test_a_change_that_only_the_target_has_names_no_release(cli, tree, put, index):
    path = put("cap.diff", HUNK)
    publish(index, v36=POOL)
    edited = tree("new", pool=CAPPED.replace("k(size)", "k()"))
    ran = cli("rebase", "cap", "--write", "--json", "--target", edited)
    assert (ran.code, ran.json["result"]) == (0, "merged upstream")
    assert "Applied-Upstream" not in path.read_text()
    assert cli("check", "cap", "--target", tree("plain", pool=POOL)).code == 1


def test_one_value_of_a_parameter_does_not_make_a_patch_merged(cli, tree, put, index):
    text = ANCHORED.replace("64", "$most") + '[param.most]\ntype = "int"\ndefault = 64\n'
    path = put("cap/patch.toml", text)
    publish(index, v33=POOL, v34=CAPPED, v36=REWRITTEN)
    ran = cli("rebase", "cap", "--write", "--target", tree("new", pool=REWRITTEN))
    assert (ran.code, path.read_text()) == (1, text)


@pytest.fixture
def recipe(tree, put, index):
    """Four patches, one of each result. It returns the target."""
    modules = {"fine": POOL, "moved": NEW_CONTEXT, "taken": CAPPED, "stuck": REWRITTEN}
    for name in modules:
        put(f"{name}.diff", HUNK.replace("pool.py", f"{name}.py"))
    index.publish("0.35.0", sources={f"vllm/{name}.py": POOL for name in modules})
    index.publish("0.36.0", sources={f"vllm/{name}.py": text for name, text in modules.items()})
    return tree("new", **modules)


def test_a_bump_saves_what_it_can_and_ends_with_one_table(cli, bump, recipe):
    ran = bump("--write", "--target", recipe)
    assert ran.code == 1
    assert ran.out.endswith(
        "  fits             fine\n"
        "  mended           moved  from vllm==0.35.0\n"
        "  merged upstream  taken  since 0.36.0\n"
        "  needs you        stuck  vllm/stuck.py:4: upstream changed these lines\n"
        "\nUpstream has changed these patched functions since vllm==0.35.0. "
        "`patcher rebase ID` shows how.\n"
        "  moved  Pool.take\n"
        "\nmoved: it no longer fits vllm==0.35.0\n"
        "Saved 2 patches. Left for you: 1 patch.\n"
        f"Next: `patcher edit stuck --target {recipe}`\n"
    )
    assert cli("check", "fine", "moved", "taken", "--target", recipe).code == 0
    again = bump("--write", "--json", "--skip", "stuck", "--target", recipe)
    assert again.code == 0
    assert results(again) == {"fine": "fits", "moved": "fits", "taken": "merged upstream"}
    assert not any(patch["written"] for patch in again.json["patches"])


def test_markdown_is_the_table_and_the_conflicts_and_writes_nothing(bump, recipe, tmp_path):
    before = (tmp_path / "patches/moved.diff").read_text()
    ran = bump("--markdown", "--target", recipe)
    assert (ran.code, (tmp_path / "patches/moved.diff").read_text()) == (1, before)
    assert ran.out.startswith(
        "### Patches on vllm 0.36.0\n\n| Patch | Result | Note |\n| --- | --- | --- |\n"
        "| `fine` | fits |  |\n| `moved` | mended | from vllm==0.35.0 |\n"
    )
    assert "#### `stuck`\n\n```\nbase: vllm==0.35.0\n" in ran.out


@pytest.fixture
def stacked(put):
    put("cap.diff", HUNK)
    upper = HUNK.replace("-        self.grow(size)\n+", " ")
    put(
        "up/up.diff",
        upper.replace(
            "         self.free -= size", "-        self.free -= size\n+        self.free -= 1"
        ),
    )
    put("up/patch.toml", 'format = 1\ndiff = "up.diff"\nfollows = ["cap"]\n')


def test_a_stacked_diff_is_merged_onto_the_mended_one_below(cli, bump, tree, stacked):
    old, new = tree("old", pool=POOL), tree("new", pool=NEW_CONTEXT)
    ran = bump("--write", "--json", "--target", new, "--base", old)
    assert results(ran) == {"cap": "mended", "up": "mended"}
    assert "64))\n        self.free -= 1\n" in applied(cli, new, "cap", "up")


def test_a_patch_waits_for_the_one_that_it_rests_on(bump, tree, stacked):
    old, new = tree("old", pool=POOL), tree("new", pool=REWRITTEN)
    ran = bump("--target", new, "--base", old)
    assert "needs you  up   it follows cap: mend that one first" in ran.out


def test_two_mended_patches_that_would_clash_are_not_both_saved(bump, tree, put):
    put("cap.diff", HUNK)
    put("other.diff", HUNK.replace("min(size, 64)", "size + 1"))
    old, new = tree("old", pool=POOL), tree("new", pool=NEW_CONTEXT)
    ran = bump("--write", "--json", "--target", new, "--base", old)
    assert sorted(results(ran).values()) == ["mended", "needs you"]


SIZED = (
    "def take(self, size):\n    self.check(size)\n    self.step = size\n    return self.grow()\n"
)


def sized(line):
    return SIZED.replace("    return", f"    {line}\n    return")


@pytest.mark.parametrize(
    "ours", [SIZED.replace("= size", "= min(size, 64)"), sized("self.step = min(size, 64)")]
)
@pytest.mark.parametrize(
    ("theirs", "is_lost"),
    [
        ("self.step = self.page", True),
        ("self.step, self.rest = self.plan", True),
        ("self.step = self.pages[self.step].first_free_block", False),
        ("self.step += 1", False),
        ("self.steps = 1", False),
    ],
)
def test_a_value_that_upstream_now_overwrites_is_a_conflict(cli, tree, put, ours, theirs, is_lost):
    sides = SIZED.splitlines(keepends=True), ours.splitlines(keepends=True)
    diff = "".join(difflib.unified_diff(*sides, "a/vllm/pool.py", "b/vllm/pool.py"))
    path = put("cap.diff", diff)
    old, new = tree("old", pool=SIZED), tree("new", pool=sized(theirs))
    ran = cli("rebase", "cap", "--target", new, "--base", old, "--write")
    assert ("upstream now sets `self.step` again" in ran.out) == is_lost
    assert (ran.code == 1) == (path.read_text() == diff) == is_lost


@pytest.mark.parametrize(("caller", "code"), [("return 0", 1), ("return self._old(size)", 0)])
def test_a_change_follows_its_code_out_of_a_function_only_if_that_code_is_used(
    cli, tree, put, caller, code
):
    path = put("cap.diff", HUNK)
    moved = POOL.replace("size):\n", f"size):\n        {caller}\n\n    def _old(self, size):\n")
    old, new = tree("old", pool=POOL), tree("new", pool=moved)
    assert cli("rebase", "cap", "--target", new, "--base", old, "--write").code == code
    assert "+        self.grow(min(size, 64))" in path.read_text()


def test_anchors_do_not_take_a_change_into_another_entry(cli, tree, put):
    table = 'SIZES = {\n    "llama": {\n        "block": 16,\n        "heads": 8,\n    },\n}\n'
    sides = table.splitlines(True), table.replace("16", "64").splitlines(True)
    put("cap.diff", "".join(difflib.unified_diff(*sides, "a/vllm/pool.py", "b/vllm/pool.py")))
    split = table.replace('"llama": {', '"llama": {\n        "size": 2,\n    },\n    "gemma": {')
    old, new = tree("old", pool=table), tree("new", pool=split)
    assert cli("rebase", "cap", "--target", new, "--base", old).code == 1
