"""Puts the page into one file. An import map holds its modules, so that no bundler is needed."""

import base64
import json
import secrets
from importlib.resources import files
from string import Template
from typing import Any


def page_with(frozen: dict[str, Any] | None) -> str:
    """With no `frozen` answers, the page asks the server that it came from."""
    folder = files(__package__).joinpath("page")
    modules = {
        f"page/{file.name}": "data:text/javascript;base64,"
        + base64.b64encode(file.read_bytes()).decode()
        for file in folder.iterdir()
        if file.name.endswith(".js")
    }
    return Template(folder.joinpath("index.html").read_text("utf-8")).substitute(
        nonce=secrets.token_hex(16),
        connect="'none'" if frozen else "'self'",
        style=folder.joinpath("style.css").read_text("utf-8"),
        modules=json.dumps({"imports": modules}),
        # With no "<" in it, no text can end its element.
        frozen=json.dumps(frozen, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
    )
