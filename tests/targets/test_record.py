import pytest

from patcher.targets.install.locate import locate
from patcher.targets.record import with_rows, without_rows
from tests.targets.trees import SOURCES, distribution, lay_out, record_in


@pytest.mark.parametrize("record", [b"a.py,sha256=x,1\r\n", b"a.py,sha256=x,1\n", b"RECORD,,", b""])
def test_rows_come_out_as_they_went_in(record):
    paths = ["vllm/_patcher/cap.py", 'vllm/a,"b".py', "vllm/é.py"]
    listed = with_rows(record, paths)
    assert listed.count(b",,") == record.count(b",,") + 3
    assert with_rows(listed, paths) == listed
    assert without_rows(listed, paths) == record


def test_an_upstream_row_is_neither_doubled_nor_dropped():
    record = b"vllm/old.py,sha256=x,1\n"
    assert with_rows(record, ["vllm/old.py"]) == without_rows(record, ["vllm/old.py"]) == record


def test_foreign_edits_are_changed_and_missing_modules(site, install):
    assert install.foreign_edits(install.read) == []
    (site / "vllm/core.py").write_text("LIMIT = 2\n")
    (site / "vllm/legacy/old.py").unlink()
    assert install.foreign_edits(install.read) == ["vllm/core.py", "vllm/legacy/old.py"]


def test_an_edit_that_the_baseline_undoes_is_ours(site, install):
    (site / "vllm/core.py").write_text("LIMIT = 2\n")
    assert install.foreign_edits(lambda path: SOURCES[path].encode()) == []


def test_binaries_and_dropped_data_files_are_not_mentioned(tmp_path):
    lay_out(tmp_path, distribution(SOURCES | {"vllm/_C.so": "code", "vllm/tuning.json": "{}"}))
    (tmp_path / "vllm/_C.so").write_text("stripped")
    (tmp_path / "vllm/tuning.json").unlink()
    install = locate(str(tmp_path), "vllm")
    assert install.foreign_edits(install.read) == []


def test_with_no_record_there_is_nothing_to_compare(site, install):
    (site / "vllm/core.py").write_text("LIMIT = 2\n")
    record_in(site).unlink()
    assert install.foreign_edits(install.read) == []
