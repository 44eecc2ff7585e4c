"""What users stored in format 1 (patches, configuration, markers, undo data) still opens."""

import shutil

from tests.files import ROOT, contents

FIXTURE = ROOT / "fixtures" / "format-1"


def test_an_install_patched_in_format_1_is_applied_and_reverts(cli, tmp_path):
    site = shutil.copytree(FIXTURE / "after", tmp_path / "site")
    ids, config = ["lower", "removal", "upper"], FIXTURE / "patcher.toml"
    checked = cli("check", "--applied", *ids, "--config", config, "--target", site, "--json")
    assert (checked.code, checked.states) == (0, dict.fromkeys(ids, "applied"))
    assert cli("revert", "--target", site).code == 0
    assert contents(site) == contents(FIXTURE / "before")
