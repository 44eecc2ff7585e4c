"""What the fuzzer has found, and a short run of it."""

import tarfile

import pytest

from bench.fuzz import PARSERS, Parser, input_of, marked_files, outcome_of

LONG_NAME = tarfile.TarInfo("long" * 30).tobuf(tarfile.GNU_FORMAT)[: -tarfile.BLOCKSIZE]
LAST_BLOCK = "".join(marked_files()[0].splitlines(keepends=True)[-5:])
FOUND = {
    "a marker that counts millions of lines": (
        "markers",
        marked_files()[0].replace(" lines=1", " lines=9999999").encode(),
        "read",
    ),
    "an edited block among a thousand": (
        "markers",
        (marked_files()[0].replace("return 1", "return 2") + LAST_BLOCK * 1000).encode(),
        "read",
    ),
    "a path of many spaces": ("diff", b"--- a/m.py\n+++ " + b" " * 100_000 + b"x\n", "read"),
    "thousands of spreads in dicts": ("pattern", b"x = {'a': 1, $$$}\n" * 10_000, "refused"),
    "a chain of extended headers": ("layer", LONG_NAME * 2000, "refused"),
}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHER_CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize("name", FOUND)
def test_an_input_that_once_hung_or_crashed(name):
    parser, data, outcome = FOUND[name]
    assert outcome_of(PARSERS[parser], data) == outcome


@pytest.mark.parametrize("name", PARSERS)
def test_the_seeds_are_sound_and_their_mutants_are_read_or_refused(name):
    parser = PARSERS[name]
    assert {outcome_of(parser, seed) for seed in parser.seeds} == {"read"}
    outcomes = {outcome_of(parser, input_of(name, 0, number)) for number in range(200)}
    assert outcomes <= {"read", "refused"}


def test_an_error_of_another_type_is_a_fault():
    assert outcome_of(Parser(int, []), b"x").startswith("ValueError")
