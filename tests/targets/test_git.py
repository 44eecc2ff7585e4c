import os
import re
import subprocess

import pytest

from patcher.errors import CannotRun
from patcher.targets import cache
from patcher.targets.git import parse_revision
from patcher.targets.kinds import each_target, open_target
from patcher.targets.target import TargetOptions
from tests.targets.releases.fixtures import home, index
from tests.targets.trees import lay_out

__all__ = ["home", "index"]

VLLM = TargetOptions("vllm")


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self.url = f"git+{folder.as_uri()}"
        folder.mkdir()
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("config", "uploadpack.allowFilter", "true")

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        command = ["git", "-C", self.folder, *identity, *arguments]
        return subprocess.check_output(command, text=True).strip()

    def commit(self, files):
        lay_out(self.folder, files)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message=Change")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def repository(home):
    return Repository(home / "a fork")


@pytest.mark.parametrize("filters", ["true", "false"])
def test_a_commit_is_named_by_its_id_a_tag_or_a_branch(repository, filters):
    repository.git("config", "uploadpack.allowFilter", filters)
    first = repository.commit({"vllm/__init__.py": "", "vllm/é.py": "1\r\n", "csrc/a.cu": ""})
    repository.git("tag", "--annotate", "--message=Release", "v0.31.0")
    repository.git("branch", "fix/it")
    repository.git("update-ref", "refs/pull/7/head", first)
    repository.commit({"vllm/é.py": "2"})

    for ref in first, first[:9], "v0.31.0", "fix/it", "refs/pull/7/head":
        cache.clear()
        target = open_target(f"{repository.url}@{ref}", VLLM)
        assert target.location == f"{repository.url}@{first}"
        assert target.files("vllm") == ["vllm/__init__.py", "vllm/é.py"]
        assert target.read("vllm/é.py") == b"1\r\n"
        assert target.version("vllm") == ("0.31.0" if ref == "v0.31.0" else "dev")
    assert open_target(repository.url, VLLM).read("vllm/é.py") == b"2"


def test_only_the_packages_files_of_one_commit_are_fetched(repository):
    old = repository.commit({"vllm/__init__.py": "old"})
    repository.commit({"vllm/__init__.py": "new", "docs/picture.png": "large"})
    for name in f"{old}:vllm/__init__.py", "HEAD:docs/picture.png":
        blob = repository.git("rev-parse", name)
        (repository.folder / ".git/objects" / blob[:2] / blob[2:]).unlink()

    assert open_target(f"{repository.url}@main", VLLM).read("vllm/__init__.py") == b"new"


def test_a_branch_is_looked_up_again_and_a_cached_id_needs_no_repository(repository, home):
    repository.commit({"vllm/__init__.py": "1"})
    open_target(f"{repository.url}@main", VLLM)
    second = repository.commit({"vllm/__init__.py": "2"})
    assert open_target(f"{repository.url}@main", VLLM).read("vllm/__init__.py") == b"2"

    repository.folder.rename(home / "gone")
    assert open_target(f"{repository.url}@{second}", VLLM).read("vllm/__init__.py") == b"2"


@pytest.mark.parametrize(
    ("parent", "fragment"), [("python", ""), ("src", ""), ("a/b", "#subdirectory=a/b")]
)
def test_a_package_below_the_top(repository, parent, fragment):
    (repository.folder / parent / "sglang").mkdir(parents=True)
    os.symlink("version.py", repository.folder / parent / "sglang/link.py")
    version = '__version__ = "0.5.3"\n'
    repository.commit({f"{parent}/sglang/__init__.py": "", f"{parent}/sglang/version.py": version})

    for target in each_target([f"{repository.url}@main{fragment}"], TargetOptions("sglang")):
        assert target.version("sglang") == "0.5.3"
        assert target.read("sglang/link.py") == version.encode()


def test_new_code_may_import_a_module_that_only_a_build_makes(repository, cli, tmp_path):
    source = "def load():\n    import vllm._C\n    return 1\n"
    repository.commit({"vllm/__init__.py": "", "vllm/core.py": source})

    def check(module):
        edit = 'file = "vllm/core.py"\nscope = "load"\nfind = "return 1"\nreplace = "return ops"\n'
        imports = f'imports = ["from vllm.{module} import ops"]\n'
        lay_out(
            tmp_path,
            {"patches/p/patch.toml": f'format = 1\nsummary = "P"\n[[edit]]\n{edit}{imports}'},
        )
        return cli("check", "p", "--target", f"{repository.url}@main")

    assert check("_C").code == 0
    assert check("_gone").code == 1


@pytest.mark.parametrize("parent", ["", "python/"])
def test_what_a_build_made_is_no_part_of_a_new_patch(repository, cli, tmp_path, parent):
    ignored = {".gitignore": f"/{parent}vllm/_version.py\nvendored/\n"}
    repository.commit(ignored | {f"{parent}vllm/__init__.py": ""})
    built = {"vllm/_version.py": "__version__ = '1.dev1'\n", "vllm/vendored/a.py": "A = 1\n"}
    lay_out(tmp_path / "site", built | {"vllm/__init__.py": "", "vllm/mine.py": "MINE = 1\n"})

    assert cli("new", "p", "--target", "site", "--base", repository.url).code == 0

    changes = cli("apply", "p", "--dry-run", "--target", repository.url).out
    assert re.findall(r"\+\+\+ b/(.*)", changes) == ["vllm/mine.py"]


def test_the_repository_of_a_hook_is_left_alone(repository, home, monkeypatch):
    repository.commit({"vllm/__init__.py": ""})
    for name in "GIT_DIR", "GIT_OBJECT_DIRECTORY":
        monkeypatch.setenv(name, str(home / "mine"))

    assert open_target(repository.url, VLLM).files("vllm")
    assert not (home / "mine").exists()


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("@gone", "has no branch, tag or commit gone"),
        ("@abcdef12", "has no branch, tag or commit abcdef12"),
        ("@" + "a" * 40, "Cannot read .* git says"),
        ("@main", "has no vLLM .* #subdirectory"),
        ("@--upload-pack=x", "not a valid git URL"),
        ("-absent@main", "Cannot read .* git says"),
    ],
)
def test_what_is_not_there_is_named(repository, ending, message):
    repository.commit({"README.md": ""})

    with pytest.raises(CannotRun, match=message):
        open_target(repository.url + ending, VLLM)
    assert cache.items() == []


def test_a_login_is_never_shown(index):
    spec = f"git+{index.url_with('me:s3cret')}@main"

    for writing in False, True:
        with pytest.raises(CannotRun) as error:
            open_target(spec, VLLM, writing=writing)
        assert "s3cret" not in str(error.value)


def test_the_user_of_an_ssh_url_is_no_ref():
    revision = parse_revision("git+ssh://git@a.test/lab/vllm.git@v1#egg=vllm")

    assert (revision.url, revision.ref) == ("ssh://git@a.test/lab/vllm.git", "v1")
