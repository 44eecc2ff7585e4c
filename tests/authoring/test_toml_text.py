"""Any text survives as a TOML string, and code needs no escapes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patcher.authoring.toml_text import toml_table, toml_value
from patcher.registry.textfile import tomllib


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("f(x)", '"f(x)"'),
        ('f("x")', "'f(\"x\")'"),
        ("f(\"x\", 'y')", "'''f(\"x\", 'y')'''"),
        ('if x:\n    f("\\n")\n', "'''\nif x:\n    f(\"\\n\")\n'''"),
    ],
)
def test_code_is_written_as_it_reads(text, written):
    assert toml_value(text) == written


@settings(derandomize=True, max_examples=300, database=None)
@given(st.text("'\"\\\n\r\t\x00\x7f aé"))
def test_any_text_reads_back(text):
    keys = {"find": text, "under": [text], "count": 2}
    assert tomllib.loads(toml_table("[[edit]]", keys)) == {"edit": [keys]}
