"""Connects a process as it enters `init_process_group`, so a rank that never comes is named."""

import os
from typing import Any
from urllib.parse import parse_qs, urlparse

from .. import _host
from . import rank as own_rank
from .early.observing import Observation


def on_init(
    backend: Any = None,
    init_method: str | None = None,
    timeout: Any = None,
    world_size: int = -1,
    rank: int = -1,
    *_: Any,
    **__: Any,
) -> Observation:
    # A fake group has no other ranks, and a second group is PyTorch's to refuse.
    if backend == "fake" or _host.framework_placement():
        return
    url = urlparse(init_method or "env://")
    given = {name: values[0] for name, values in parse_qs(url.query).items()}
    rendezvous = {}
    if url.scheme == "tcp" and url.hostname:
        rendezvous = {"MASTER_ADDR": url.hostname, "MASTER_PORT": url.netloc.rpartition(":")[2]}
    words = (
        str(rank) if rank != -1 else given.get("rank", os.environ.get("RANK", "")),
        str(world_size)
        if world_size != -1
        else given.get("world_size", os.environ.get("WORLD_SIZE", "")),
    )
    if backend != "mpi" and all(word.isdigit() for word in words):
        own_rank.join_group((int(words[0]), int(words[1])), rendezvous)
    try:
        yield
        if placement := _host.framework_placement():
            own_rank.confirm_group(placement, rendezvous)
    finally:
        own_rank.await_admission()
