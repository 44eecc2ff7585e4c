import errno
import os
import signal

import pytest

from patcher.blocks.document import Write
from patcher.errors import CannotRun
from patcher.targets.install.commit import deferred_signals
from patcher.targets.install.locate import locate
from tests.targets.trees import SOURCES, distribution, identities, lay_out, record_in, snapshot

EDIT = Write("vllm/core.py", b"LIMIT = 1\n", b"LIMIT = 2\n")
HELPER = Write("vllm/_patcher/deep/cap.py", None, b"CAP = 1\n")
HOOK = Write("hook.pth", None, b"import os\n")
DELETION = Write("vllm/legacy/old.py", b"OLD = True\n", None)
PLAN = [HELPER, HOOK, EDIT, DELETION]


def inverse(writes):
    return [write._replace(old=write.new, new=write.old) for write in reversed(writes)]


def test_a_plan_lands_and_its_inverse_gives_back_every_byte(site, install):
    before = snapshot(site)
    install.write(PLAN)
    assert [install.read(write.path) for write in PLAN] == [write.new for write in PLAN]
    assert not (site / "vllm/legacy").exists()
    assert not install.has_unfinished_run()
    install.write(inverse(PLAN))
    assert snapshot(site) == before


def test_added_files_get_rows_in_the_record_of_their_own_package(site, install):
    lay_out(site, distribution({"triton/__init__.py": ""}, "pytorch_triton", "3.0"))
    before = record_in(site).read_bytes()
    install.write([*PLAN, Write("triton/_patcher/undo.json", None, b"{}")])
    assert record_in(site).read_bytes() == b"hook.pth,,\r\nvllm/_patcher/deep/cap.py,,\r\n" + before
    other = (site / "pytorch_triton-3.0.dist-info/RECORD").read_bytes()
    assert other.startswith(b"triton/_patcher/undo.json,,\r\n")


def test_in_an_editable_install_a_hook_goes_where_python_runs_it(tmp_path):
    tree = lay_out(tmp_path / "checkout", SOURCES)
    site = lay_out(tmp_path / "site", distribution({"vllm.pth": str(tree)}))
    before = record_in(site).read_bytes()
    locate(str(site), "vllm").write(PLAN)
    assert (tree / HELPER.path).exists()
    assert (site / "hook.pth").exists()
    assert record_in(site).read_bytes() == b"hook.pth,,\r\n" + before


def test_nothing_to_do_touches_nothing(site, install):
    before = identities(site)
    install.write([])
    assert identities(site) == before


def test_modes_come_from_the_install_and_not_from_the_umask(site, install):
    modes = {"vllm": 0o775, "vllm/__init__.py": 0o664, "vllm/core.py": 0o555}
    for path, mode in modes.items():
        (site / path).chmod(mode)
    umask = os.umask(0o077)
    try:
        install.write([HELPER, Write("vllm/tool.py", None, b"", like="vllm/core.py"), EDIT])
    finally:
        os.umask(umask)
    modes |= {"vllm/_patcher/deep": 0o775, HELPER.path: 0o664, "vllm/tool.py": 0o555}
    assert {path: (site / path).stat().st_mode & 0o777 for path in modes} == modes


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_root_leaves_a_users_install_the_users(site, install):
    for file in site.rglob("*"):
        os.chown(file, 1234, 5678)
    install.write(PLAN)
    assert {(file.stat().st_uid, file.stat().st_gid) for file in site.rglob("*")} == {(1234, 5678)}


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_into_a_cache_does_not_carry_the_edit(site, install, tmp_path, link):
    cached = (site / EDIT.path).rename(tmp_path / "cached.py")
    link(cached, site / EDIT.path)
    install.write([EDIT])
    assert (cached.read_bytes(), install.read(EDIT.path)) == (EDIT.old, EDIT.new)


@pytest.mark.parametrize("write", PLAN, ids=lambda write: write.path)
def test_a_file_changed_since_the_plan_is_not_overwritten(site, install, write):
    lay_out(site, {write.path: "theirs = 1\n"})
    before = snapshot(site)
    with pytest.raises(CannotRun, match=f"Another program changed {site / write.path}"):
        install.write(PLAN)
    assert snapshot(site) == before


def test_a_rollback_puts_back_the_very_symlink(site, install, tmp_path):
    (site / EDIT.path).symlink_to((site / EDIT.path).rename(tmp_path / "cached.py"))
    with pytest.raises(CannotRun, match="Nothing was changed"):
        install.write([EDIT, DELETION._replace(old=b"stale")])
    assert (site / EDIT.path).readlink() == tmp_path / "cached.py"


def test_a_rollback_does_not_erase_an_edit_made_meanwhile(site, install, monkeypatch):
    unlink = os.unlink

    def edit_and_fail(file):
        monkeypatch.setattr(os, "unlink", unlink)
        (site / EDIT.path).write_text("theirs = 1\n")
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "unlink", edit_and_fail)
    with pytest.raises(CannotRun, match="Rolling back failed too"):
        install.write(PLAN)
    assert install.read(EDIT.path) == b"theirs = 1\n"
    assert install.read(HELPER.path) == HELPER.new
    assert install.has_unfinished_run()


def test_a_file_system_without_hardlinks_rolls_back_too(site, install, monkeypatch):
    def link(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    before = snapshot(site)
    with pytest.raises(CannotRun, match="Another program changed"):
        install.write([EDIT, DELETION._replace(old=b"stale")])
    assert snapshot(site) == before


@pytest.mark.parametrize("path", ["../escape.py", "vllm/link/escape.py", "absent/escape.py"])
def test_no_write_lands_outside_the_installed_packages(site, install, tmp_path, path):
    (tmp_path / "outside").mkdir()
    (site / "vllm/link").symlink_to(tmp_path / "outside")
    before = snapshot(tmp_path)
    with pytest.raises(CannotRun):
        install.write([EDIT, Write(path, None, b"")])
    assert snapshot(tmp_path) == before


def test_a_journal_cut_short_is_cleared(site, install):
    before = snapshot(site)
    lay_out(site, {"vllm/.patcher-journal": '\n{"format": 1, "pa'})
    assert install.has_unfinished_run()
    install.write([])
    assert snapshot(site) == before


@pytest.mark.parametrize("line", ['{"format": 2, "paths": []}', '{"format": 1}', "[]"])
def test_a_journal_of_another_format_is_refused(site, install, line):
    lay_out(site, {"vllm/.patcher-journal": line})
    with pytest.raises(CannotRun, match="another version of patcher"):
        install.write(PLAN)


def test_a_signal_too_late_to_roll_back_is_not_lost():
    with pytest.raises(KeyboardInterrupt), deferred_signals() as checkpoint:
        checkpoint()
        signal.raise_signal(signal.SIGINT)
