import json
from pathlib import Path
from typing import Any

from .._config import LeftOut, as_dict
from .._errors import UnsupportedType
from .._native import redacted_config
from .._secrets import redacted


def attempts_of(dir: Path) -> list[dict[str, Any]]:
    """As in `run.json`. A run can be read without that file, so damage to it leaves them out."""
    try:
        attempts = json.loads((dir / "run.json").read_text("utf-8-sig"))["attempts"]
        attempts = [attempt for attempt in attempts if {"attempt", "outcome"} <= attempt.keys()]
        _redact(attempts)
        return attempts
    except (OSError, ValueError, KeyError, TypeError, AttributeError, UnsupportedType):
        return []


def _redact(attempts: list[dict[str, Any]]) -> None:
    """An older release has recorded credentials as they came."""
    # Configs come first, since they tell which credentials to look for in the rest.
    for attempt in attempts:
        if "config" in attempt:
            config = as_dict(attempt["config"])
            kept = {key: value for key, value in config.items() if value is not LeftOut}
            attempt["config"] = redacted_config(kept)
    for attempt in attempts:
        for part in (attempt, *attempt.get("findings", []), *attempt.get("ranks", [])):
            for field in part.keys() & {"failure", "text", "last_call"}:
                part[field] = redacted(part[field])


def config_of(attempts: list[dict[str, Any]]) -> dict[str, Any]:
    """That of the last attempt that has one."""
    return next((attempt["config"] for attempt in reversed(attempts) if "config" in attempt), {})


def flattened(config: dict[str, Any], prefix: str = "") -> dict[str, str]:
    texts: dict[str, str] = {}
    for key, value in config.items():
        if isinstance(value, dict) and value:
            texts |= flattened(value, f"{prefix}{key}.")
        else:
            is_text = isinstance(value, str)
            texts[prefix + key] = value if is_text else json.dumps(value, ensure_ascii=False)
    return texts
