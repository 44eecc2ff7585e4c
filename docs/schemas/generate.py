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


if __name__ == "__main__":
    for name, model in MODELS.items():
        dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
        text = json.dumps(dialect | as_typed(model.model_json_schema()), indent=2)
        Path(__file__).with_name(name).write_text(text + "\n")
