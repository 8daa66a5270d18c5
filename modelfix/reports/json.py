"""The JSON report."""

import json
from dataclasses import fields
from typing import Any

from modelfix.core.results import UNLISTED, Result

SCHEMA = 1


def as_json(result: Result) -> str:
    """Return the result as JSON, without the fields that are marked `UNLISTED`."""
    document = {"schema": SCHEMA, **_keys(result)}
    return json.dumps(document, indent=2, allow_nan=False, default=_keys) + "\n"


def _keys(record: Any) -> dict[str, Any]:
    return {f.name: getattr(record, f.name) for f in fields(record) if f.metadata != UNLISTED}
