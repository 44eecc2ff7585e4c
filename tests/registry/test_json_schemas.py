"""The schemas for editors take what patcher takes, and have every key."""

import json

import pytest
import tomlkit
from jsonschema import Draft202012Validator

from patcher.registry.config import ConfigTable
from patcher.registry.schema import PatchTable
from tests.files import ROOT

MODELS = {"patch": PatchTable, "patcher": ConfigTable}


def published(name):
    return json.loads((ROOT / "docs" / "schemas" / f"{name}.schema.json").read_text())


def keys(schema):
    return {t["title"]: set(t["properties"]) for t in (schema, *schema["$defs"].values())}


@pytest.mark.parametrize("name", MODELS)
def test_the_schema_is_current(name):
    current = keys(MODELS[name].model_json_schema())
    assert keys(published(name)) == current, "run python docs/schemas/generate.py"


@pytest.mark.parametrize("name", MODELS)
def test_every_file_here_is_valid_and_a_misspelt_key_is_not(name):
    validator = Draft202012Validator(published(name))
    paths = [p for top in ("patches", "examples") for p in (ROOT / top).rglob(f"{name}.toml")]
    assert paths
    for path in paths:
        table = tomlkit.parse(path.read_text()).unwrap()
        validator.validate(table)
        assert not validator.is_valid(table | {"fromat": 1})
