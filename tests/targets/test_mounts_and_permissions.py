"""The command line on real mounts and real permissions."""

import itertools
import os
import shlex
import subprocess

import pytest

from tests.targets.running import IMPORT, PATCHED, PATCHER, UNPATCHED, Commands
from tests.targets.trees import compile_unchecked, run_python, snapshot

OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]
# Root without its capabilities meets permissions as any user does, and can still read its Python.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


def shell(wrapper, script):
    probe = subprocess.run(shlex.join([*wrapper, "true"]), shell=True, capture_output=True)
    if probe.returncode:
        pytest.skip(f"{wrapper[0]} does not work here: {probe.stderr.decode().strip()}")
    command = [*wrapper, "sh", "-ec", script]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def patcher(arguments):
    return shlex.join([*PATCHER, *arguments])


@pytest.mark.parametrize("path", ["vllm/worker/gpu.py", "vllm/legacy/old.py"])
def test_a_bind_mounted_file_is_named_and_nothing_changes(site, commands, tmp_path, path):
    (tmp_path / "host.py").write_bytes((site / path).read_bytes())
    before = snapshot(tmp_path)
    script = f"mount --bind {tmp_path}/host.py {site / path}; {patcher(commands.apply)}"
    result = shell(OWN_MOUNTS, script)
    assert result.returncode == 2, result.stdout
    assert str(site / path) in result.stdout
    assert "bind mount" in result.stdout
    assert snapshot(tmp_path) == before


def read_only_mount(site, script):
    return shell(OWN_MOUNTS, f"mount --bind -o ro {site} {site}; {script}")


def no_permission(site, script):
    script = f"chmod -R a-w {site}; trap 'chmod -R u+w {site}' EXIT; {script}"
    return shell(UNPRIVILEGED, script)


@pytest.mark.parametrize("unwritable", [read_only_mount, no_permission])
def test_an_unwritable_install_is_named_unless_it_is_patched_already(
    cli, site, commands, unwritable
):
    before = snapshot(site)
    result = unwritable(site, patcher(commands.apply))
    assert result.returncode == 2, result.stdout
    assert f"Cannot change {site / 'vllm'}" in result.stdout
    assert "Nothing was changed" in result.stdout
    assert snapshot(site) == before

    assert cli(*commands.apply).code == 0
    result = unwritable(site, f"{patcher(commands.apply)}; {patcher(commands.check_applied)}")
    assert result.returncode == 0, result.stdout


def test_bytecode_that_cannot_be_removed_stops_the_run_only_if_it_would_be_used(site, commands):
    cache = site / "vllm/__pycache__"
    script = f"chmod a-w {cache}; trap 'chmod u+w {cache}' EXIT; "
    assert run_python(site, IMPORT) == UNPATCHED
    assert shell(UNPRIVILEGED, script + patcher(commands.apply)).returncode == 0
    assert run_python(site, IMPORT) == PATCHED

    compile_unchecked(site)
    result = shell(UNPRIVILEGED, script + patcher(commands.revert))
    assert result.returncode == 2, result.stdout
    assert str(cache) in result.stdout


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can set up another user's files")
def test_a_group_member_may_patch_files_that_it_does_not_own(site, commands):
    for file in site, *site.rglob("*"):
        os.chown(file, 1234, 5678)
        file.chmod(0o775 if file.is_dir() else 0o664)
    result = shell([*UNPRIVILEGED, "--groups=5678"], patcher(commands.apply))
    assert result.returncode == 0, result.stdout
    status = (site / "vllm/core.py").stat()
    assert (status.st_gid, status.st_mode & 0o777) == (5678, 0o664)


@pytest.mark.packaging
@pytest.mark.parametrize("command", ["apply", "revert"])
def test_a_disk_that_fills_at_any_point_leaves_every_file_as_it_was(
    cli, site, commands, tmp_path, command
):
    if command == "revert":
        assert cli(*commands.apply).code == 0
    disk, page = tmp_path / "disk", os.sysconf("SC_PAGESIZE")
    disk.mkdir()
    arguments = getattr(Commands.on(disk / "site-packages", tmp_path), command)
    for free_pages in itertools.count():
        after = tmp_path / f"after-{free_pages}"
        result = shell(
            OWN_MOUNTS,
            f"""
            mount -t tmpfs -o size={100 * page} none {disk}
            cp -a {site} {disk}/site-packages
            cat /dev/zero > {disk}/filler 2> /dev/null || true
            truncate --size=-{free_pages * page} {disk}/filler
            trap 'cp -a {disk}/site-packages {after}' EXIT
            {patcher(arguments)}
            """,
        )
        if result.returncode == 0:
            break
        assert result.returncode == 2, result.stdout
        assert "No space left on device" in result.stdout
        assert snapshot(after) == snapshot(site)
    assert free_pages > 3
    assert run_python(after, IMPORT) == (PATCHED if command == "apply" else UNPATCHED)
