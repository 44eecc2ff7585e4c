import subprocess
import sys
import zipfile

import pytest

from patcher.errors import CannotRun
from patcher.targets.install.locate import locate
from patcher.targets.kinds import open_target
from patcher.targets.target import TargetOptions
from tests.targets.trees import SOURCES, distribution, empty_venv, lay_out

EXPLOSIVE = SOURCES | {"vllm/__init__.py": "raise SystemExit('vLLM was imported')\n"}


def venv_with_vllm(folder):
    return lay_out(empty_venv(folder), distribution(EXPLOSIVE))


def script(file, text):
    lay_out(file.parent, {file.name: text})
    file.chmod(0o755)
    return file


@pytest.mark.parametrize("form", ["{site}", "{site}/vllm/", "{venv}", "{venv}/bin/python"])
def test_every_form_of_target_finds_the_same_install(tmp_path, form):
    site = venv_with_vllm(tmp_path / "my venv")
    install = locate(form.format(site=site, venv=tmp_path / "my venv"), "vllm")
    assert (install.location, install.version("vllm")) == (str(site / "vllm"), "0.31.0")


def test_a_python_may_be_named_as_on_the_command_line(tmp_path, monkeypatch):
    site = venv_with_vllm(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert locate("python3", "vllm").location == str(site / "vllm")


def test_a_checkout_named_vllm_is_not_taken_for_the_package(tmp_path, monkeypatch):
    monkeypatch.chdir(lay_out(tmp_path / "vllm", SOURCES))
    assert locate(".", "vllm").location == str(tmp_path / "vllm/vllm")


@pytest.mark.parametrize("site", ["lib/python3.12/dist-packages", "lib64/python3.13/site-packages"])
def test_a_prefix_needs_no_python_that_runs(tmp_path, site):
    lay_out(tmp_path / site, distribution())
    assert locate(str(tmp_path), "vllm").location == str(tmp_path / site / "vllm")


def test_a_prefix_with_a_vllm_for_each_of_two_pythons_is_refused(tmp_path):
    for python in "python3.11", "python3.12":
        lay_out(tmp_path / "lib" / python / "site-packages", SOURCES)
    with pytest.raises(CannotRun, match=r"(?s)more than one.*python3\.11.*python3\.12"):
        locate(str(tmp_path), "vllm")


def test_other_packages_are_found_in_every_site_folder(tmp_path):
    lay_out(tmp_path / "lib64/python3.12/site-packages", SOURCES)
    lay_out(tmp_path / "lib/python3.12/site-packages", {"transformers/__init__.py": "pure"})
    assert locate(str(tmp_path), "vllm").read("transformers/__init__.py") == b"pure"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("__editable__.vllm.pth", "# a comment\n{tree}\n"),
        ("__editable___vllm_finder.py", "MAPPING: dict[str, str] = {{'vllm': '{tree}/vllm'}}\n"),
    ],
)
def test_an_editable_install_is_followed_to_its_source_tree(tmp_path, name, text):
    tree = lay_out(tmp_path / "checkout", SOURCES)
    site = lay_out(tmp_path / "site", distribution({name: text.format(tree=tree)}))
    install = locate(str(site), "vllm")
    assert (install.location, install.version("vllm")) == (str(tree / "vllm"), "0.31.0")


def test_a_tree_on_pythonpath_does_not_take_the_version_of_the_one_it_hides(tmp_path, monkeypatch):
    venv_with_vllm(tmp_path / "venv")
    monkeypatch.setenv("PYTHONPATH", str(lay_out(tmp_path / "checkout", SOURCES)))
    install = locate(str(tmp_path / "venv/bin/python"), "vllm")
    assert (install.location, install.version("vllm")) == (str(tmp_path / "checkout/vllm"), None)


def test_a_start_up_hook_may_print(tmp_path):
    site = lay_out(venv_with_vllm(tmp_path), {"banner.pth": "import sys; print('hi', end='')\n"})
    assert locate(str(tmp_path / "bin/python"), "vllm").location == str(site / "vllm")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("missing", "does not exist"),
        ("0.31.0", "write `vllm==0.31.0`"),
        ("vllm/vllm-openai:v0.33.0", "write `vllm==0.33.0`"),
        ("notes.txt", "No vLLM found"),
        ("uninstalled", "No vLLM found"),
        ("venv", "No vLLM found"),
        ("venv/bin/python", "No vLLM found"),
        ("./python-stub", "did not answer as a Python"),
        ("vllm==0.31.0", "is not an install"),
        ("vllm-0.31.0-py3-none-any.whl", "is not an install"),
    ],
)
def test_a_target_that_is_not_an_install_is_refused(tmp_path, monkeypatch, spec, message):
    monkeypatch.chdir(lay_out(tmp_path, {"notes.txt": "", "uninstalled/vllm/stray.py": ""}))
    empty_venv(tmp_path / "venv")
    script(tmp_path / "python-stub", "#!/bin/sh\n")
    with pytest.raises(CannotRun, match=message):
        open_target(spec, TargetOptions("vllm"), writing=True)


def test_a_program_that_is_not_a_python_is_not_run(tmp_path):
    program = script(tmp_path / "serve.sh", f"#!/bin/sh\n: > {tmp_path}/started\n")
    with pytest.raises(CannotRun, match="No vLLM found"):
        locate(str(program), "vllm")
    assert not (tmp_path / "started").exists()


def test_a_command_that_writes_nothing_takes_a_wheel_too(tmp_path, site):
    with zipfile.ZipFile(tmp_path / "vllm.whl", "w") as wheel:
        for path, text in distribution().items():
            wheel.writestr(path, text)
    for spec in tmp_path / "vllm.whl", site:
        assert open_target(str(spec), TargetOptions("vllm")).read("vllm/core.py") == b"LIMIT = 1\n"


def default_search(running, *path):
    """What `locate` answers with no target, in the Python of one venv and with a given PATH."""
    code = (
        "from patcher.errors import CannotRun\n"
        "from patcher.targets.install.locate import locate\n"
        "try: print(locate(None, 'vllm').location)\n"
        "except CannotRun as error: print(error)\n"
    )
    project = sys.modules["patcher"].__path__[0] + "/.."
    env = {"PATH": ":".join(map(str, path)), "PYTHONPATH": project}
    return subprocess.check_output([running / "bin/python", "-c", code], env=env, text=True).strip()


def test_by_default_the_running_python_has_the_install(tmp_path):
    site = venv_with_vllm(tmp_path / "own")
    empty_venv(tmp_path / "bare")
    assert default_search(tmp_path / "own", tmp_path / "bare/bin") == str(site / "vllm")


def test_by_default_a_tool_venv_finds_the_install_of_python3_on_path(tmp_path):
    site = venv_with_vllm(tmp_path / "server")
    empty_venv(tmp_path / "tool")
    assert default_search(tmp_path / "tool", tmp_path / "server/bin") == str(site / "vllm")


@pytest.mark.parametrize("shebang", ["#!{bin}/python -s\n", "#!/bin/sh\n'''exec' python \"$0\"\n"])
def test_by_default_a_tool_venv_finds_the_install_of_vllm_on_path(tmp_path, shebang):
    site = venv_with_vllm(tmp_path / "server")
    command = script(tmp_path / "server/bin/vllm", shebang.format(bin=tmp_path / "server/bin"))
    empty_venv(tmp_path / "tool")
    (tmp_path / "tool/bin/vllm").symlink_to(command)
    assert default_search(tmp_path / "tool", tmp_path / "tool/bin") == str(site / "vllm")


def test_a_checkout_in_the_working_folder_does_not_hide_the_install(tmp_path, monkeypatch):
    site = venv_with_vllm(tmp_path / "server")
    monkeypatch.chdir(lay_out(tmp_path / "checkout", SOURCES))
    assert default_search(tmp_path / "server", tmp_path / "server/bin") == str(site / "vllm")


def test_two_venvs_are_a_refusal_that_names_both(tmp_path):
    own, other = venv_with_vllm(tmp_path / "own"), venv_with_vllm(tmp_path / "other")
    answer = default_search(tmp_path / "own", tmp_path / "other/bin")
    assert answer.startswith("Found more than one vLLM")
    assert str(own / "vllm") in answer
    assert str(other / "vllm") in answer


def test_no_vllm_within_reach_says_what_to_do(tmp_path):
    empty_venv(tmp_path)
    script(tmp_path / "broken/python3", "#!/bin/sh\nexit 1\n")
    assert "Give --target" in default_search(tmp_path, tmp_path / "broken")
