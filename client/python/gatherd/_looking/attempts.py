import json
from pathlib import Path
from typing import Any


def attempts_of(dir: Path) -> list[dict[str, Any]]:
    """As in `run.json`. A run can be read without that file, so damage to it leaves them out."""
    try:
        attempts = json.loads((dir / "run.json").read_text("utf-8-sig"))["attempts"]
        return [attempt for attempt in attempts if {"attempt", "outcome"} <= attempt.keys()]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return []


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
