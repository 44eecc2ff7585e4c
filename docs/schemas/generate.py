"""Write the JSON Schemas beside this file, from the models that patcher validates with."""

import json
from pathlib import Path
from typing import Any

from patcher.registry.config import ConfigTable
from patcher.registry.schema import PatchTable

MODELS = {"patch.schema.json": PatchTable, "patcher.schema.json": ConfigTable}


def as_typed(schema: Any) -> Any:
    """Add the short forms that validators take before a model sees them; TOML has no null."""
    if isinstance(schema, list):
        return [as_typed(item) for item in schema if item != {"type": "null"}]
    if not isinstance(schema, dict):
        return schema
    schema = {key: as_typed(value) for key, value in schema.items() if value is not None}
    if schema.get("type") == "array" and schema["items"].get("type") == "string":
        schema["type"] = ["array", "string"]
    if schema.get("title") == "Setting":
        schema["type"] = ["object", "string", "number", "boolean"]
    return schema


def schema_of(name: str) -> dict[str, Any]:
    """Return the schema that is published under a file name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | as_typed(MODELS[name].model_json_schema())


if __name__ == "__main__":
    for name in MODELS:
        Path(__file__).with_name(name).write_text(json.dumps(schema_of(name), indent=2) + "\n")
