import json
import os
from pathlib import Path
from typing import Any

from .. import _native


def attempts_of(dir: Path) -> list[dict[str, Any]]:
    """As in `run.json`, and redacted. There are none if that file is missing or damaged."""
    attempts: list[dict[str, Any]] = json.loads(_native.run_file(os.fsencode(dir)))["attempts"]
    return attempts


def config_of(attempts: list[dict[str, Any]]) -> dict[str, Any]:
    """That of the last attempt that has one."""
    return next((attempt["config"] for attempt in reversed(attempts) if "config" in attempt), {})


def settings_in(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested one is named like `optimizer.lr`."""
    settings: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict) and value:
            settings |= settings_in(value, f"{prefix}{key}.")
        else:
            settings[prefix + key] = value
    return settings


def flattened(config: dict[str, Any]) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in settings_in(config).items()
    }
