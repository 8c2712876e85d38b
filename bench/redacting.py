"""Redacting configs of the largest size, also ones that are made to be slow to match."""

import json
import time
from collections.abc import Callable
from typing import Any

from gatherd._native import redacted_config
from jobs import require
from timing import medians, report_limit

BYTES = 512 * 1024
MOST_MILLISECONDS = 50

# Each begins a match over and over, or makes the search look ahead and then give up.
HARD_PIECES = (
    *("key=", "token=/", "token=1,", "token: a ", "a_b_c_d_token_x=", "pwd=<", "secret=("),
    *('token="<', "key=\\'", "auth=('',", "--token -", "password=a ", "\\", "a" * 31 + "b"),
    *("://", "://a:", "://a:1/@", "sk-", "eyJ.", "Bearer ", "PRIVATE KEY-----", "1 in \n    key=("),
)


def repeated(piece: str) -> str:
    return piece * (BYTES // len(json.dumps(piece)[1:-1]))


def filled(entry: Callable[[int], dict[str, Any]]) -> dict[str, Any]:
    count = BYTES // len(json.dumps(entry(10_000), separators=(",", ":")))
    return {key: value for number in range(count) for key, value in entry(number).items()}


def milliseconds_for(config: dict[str, Any]) -> float:
    """Of CPU time, with the way from Python's objects and back."""
    config = config | {"hub_token": "hf-0123456789"}
    require(redacted_config(config)["hub_token"] == "[redacted]", "the redacted config")

    def measure() -> float:
        start = time.thread_time()
        redacted_config(config)
        return time.thread_time() - start

    [seconds] = medians(measure, repeats=5, warm_ups=0)
    return 1000 * seconds


def main() -> None:
    usual = filled(
        lambda n: {
            f"dataset_{n}": {"path": f"s3://corpus/shard-{n}.tar", "weight": 0.5, "max_tokens": n}
        }
    )
    report_limit("redacting a config of 512 KiB", milliseconds_for(usual), MOST_MILLISECONDS, "ms")

    # Known credentials that start as much of the text does.
    redacted_config({"passwords": [f"{'a' * (8 + n % 23)}Z{n}" for n in range(250)]})
    hard: dict[str, dict[str, Any]] = {
        repr(piece[:20]): {"text": repeated(piece)} for piece in HARD_PIECES
    }
    hard["many keys"] = filled(lambda n: {f"a_b_c_token_{n}x": 0})
    hard["many credentials"] = filled(lambda n: {f"token{n}": f"secret-{n}"})
    hard["many arguments"] = {"argv": ["--key"] * (BYTES // len('"--key",'))}
    hard["many texts"] = {"list": [""] * (BYTES // len('"",'))}
    figure, name = max((milliseconds_for(config), name) for name, config in hard.items())
    work = f"the slowest of {len(hard)} that are made to be slow: `{name}`"
    report_limit(work, figure, MOST_MILLISECONDS, "ms")
