"""The JSON Schemas that graphcert publishes."""

from typing import Any

import msgspec


def schema_of(kind: Any, title: str) -> dict[str, Any]:
    """With the type itself at the root, where msgspec has a reference by its Python name."""
    schema = msgspec.json.schema(kind)
    root: dict[str, Any] = schema["$defs"].pop(schema.pop("$ref").rpartition("/")[2])
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return head | root | {"title": title} | schema
