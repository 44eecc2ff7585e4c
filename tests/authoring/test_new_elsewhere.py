"""`patcher new` names what else has changed in the install, and takes it when told to."""

import hashlib
import shutil

import pytest

from tests.files import contents, edit, write, write_patch
from tests.memory import FILE
from tests.targets.releases.wheels import zipped

VLLM = {"vllm/__init__.py": "", FILE: "LIMIT = 1\n"}
KERN = {"kern/__init__.py": 'ARCH = "x"\n', "kern/old.py": "", "kern/_C.so": "\0\0"}
NEW = ("new", "fix", "--target", "site", "--base")


def installed(name, files):
    rows = [
        f"{p},sha256={hashlib.sha256(t.encode()).hexdigest()},{len(t)}\n" for p, t in files.items()
    ]
    info = {"METADATA": f"Name: {name}\nVersion: 1\n", "RECORD": "".join(rows)}
    return files | {f"{name}-1.dist-info/{file}": text for file, text in info.items()}


@pytest.fixture
def site(tmp_path):
    """An edited install. `clean` is its copy from before, and `alone` has only vLLM."""
    write(tmp_path / "alone", VLLM)
    files = installed("vllm", VLLM) | installed("kern_python", KERN) | {"_virtualenv.pth": "\n"}
    site = shutil.copytree(write(tmp_path / "clean", files), tmp_path / "site")
    edit(site / FILE, "1", "2")
    return site


def not_taken(ran):
    assert ran.code == 0, ran.err
    return {change["path"]: (change["how"], change["option"]) for change in ran.json["not_taken"]}


def test_every_other_change_is_named(cli, site):
    changed = {"kern/__init__.py": 'ARCH = "y"\n', "kern/new.py": "", "kern/_C.so": "\0"}
    write(site, changed | {"sitecustomize.py": "print(1)\n", "mine/__init__.py": ""})
    (site / "kern/old.py").unlink()
    assert not_taken(cli(*NEW, "alone", "--json")) == {
        "kern/__init__.py": ("edited", "--package kern"),
        "kern/new.py": ("new", "--package kern"),
        "kern/old.py": ("missing", "--package kern"),
        "kern/_C.so": ("replaced", ""),
        "sitecustomize.py": ("new", "--include sitecustomize.py"),
        "mine/": ("no RECORD", ""),
    }


def test_the_suggested_command_takes_them(cli, site, tmp_path):
    write(site, {"kern/__init__.py": 'ARCH = "y"\n', "hook.pth": "import os\n"})
    command = cli(*NEW, "clean", "--apply").out.splitlines()[-1].split()
    assert not_taken(cli(*command[1:], "--json")) == {}
    assert cli("revert", "--target", site).code == 0
    assert contents(site) == contents(tmp_path / "clean")
    ran = cli("apply", "fix", "--target", site)
    assert ran.code == 0, ran.out
    assert (site / "hook.pth").exists() and '"y"' in (site / "kern/__init__.py").read_text()


def test_they_are_named_when_they_are_all_there_is(cli, site):
    write(site, VLLM | {"sitecustomize.py": "print(1)\n"})
    ran = cli(*NEW, "alone")
    assert ran.code == 2
    assert "new fix --target site --base alone --include sitecustomize.py" in ran.err


def test_what_a_patch_or_the_base_has_or_is_excluded_is_not_named(cli, site, tmp_path):
    write_patch(tmp_path / "patches", "other", {"file": "kern/__init__.py", "append": "X = 1"})
    assert cli("apply", "other", "--target", site).code == 0
    for folder in (site, tmp_path / "clean"):
        write(folder, {"kern/old.py": "IMAGE = 1\n", "image.pth": "\n"})
    write(site, {"scratch.py": ""})
    assert not_taken(cli(*NEW, "clean", "--exclude", "scratch.py", "--json")) == {}


@pytest.mark.parametrize(("released", "code"), [(KERN, 0), ({"kern/__init__.py": "Z = 1\n"}, 2)])
def test_a_package_that_the_base_lacks_is_compared_with_its_release(
    cli, site, tmp_path, monkeypatch, released, code
):
    wheel = zipped(installed("kern_python", released))
    write(tmp_path, {"wheels/kern_python-1-py3-none-any.whl": wheel})
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.setenv("PATCHER_CACHE_DIR", str(tmp_path / "cache"))
    edit(site / "kern/__init__.py", "x", "y")
    ran = cli(*NEW, "alone", "--package", "kern", "--json")
    assert ran.code == code, ran.err
    if code:
        assert "is not the one that was installed" in ran.err
    else:
        assert ran.json["files"] == {FILE: "patterns", "kern/__init__.py": "patterns"}


@pytest.mark.parametrize("name", ["absent.py", "kern/old.py", "../up.py"])
def test_only_a_top_level_file_can_be_included(cli, site, name):
    ran = cli(*NEW, "clean", "--include", name)
    assert ran.code == 2
    assert name in ran.err
