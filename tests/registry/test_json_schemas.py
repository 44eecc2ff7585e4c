"""The schemas for editors are current, and take what patcher takes."""

import json

import pytest
import tomlkit
from jsonschema import Draft202012Validator

from docs.schemas.generate import schema_of
from tests.files import ROOT

NAMES = ["patch", "patcher"]


def published(name):
    return json.loads((ROOT / "docs" / "schemas" / f"{name}.schema.json").read_text())


def normal(schema):
    """Return a schema without the spellings in which versions of pydantic differ."""
    if isinstance(schema, list):
        return [normal(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if "const" in schema:
        return {"const": schema["const"]}
    return {key: normal(value) for key, value in schema.items()}


@pytest.mark.parametrize("name", NAMES)
def test_the_schema_is_current(name):
    current = schema_of(f"{name}.schema.json")
    assert normal(published(name)) == normal(current), "run python docs/schemas/generate.py"


@pytest.mark.parametrize("name", NAMES)
def test_every_file_here_is_valid(name):
    paths = [*ROOT.glob(f"patches/*/{name}.toml"), *ROOT.glob(f"examples/**/{name}.toml")]
    assert paths
    for path in paths:
        Draft202012Validator(published(name)).validate(tomlkit.parse(path.read_text()).unwrap())


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("patch", {"sumary": ""}),
        ("patch", {"format": 2}),
        ("patch", {"opt_in": "yes"}),
        ("patch", {"edit": [{"count": 0}]}),
        ("patch", {"param": {"n": {"type": "number"}}}),
        ("patcher", {"patch": {"p": {"n": {"evn": "N"}}}}),
        ("patcher", {"run": {"flags": {"--a": [1]}}}),
    ],
)
def test_a_bad_key_or_value_is_not_valid(name, keys):
    validator = Draft202012Validator(published(name))
    assert validator.is_valid({"format": 1})
    assert not validator.is_valid({"format": 1} | keys)
