import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import json
import socket
import sys
import types
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from determined import core
from determined import util as real_util
from determined.pytorch import _metric_utils as real

import gatherd
from gatherd.compat import determined
from gatherd.compat.determined import DistributedContext
from harness import cli, error_of, wait_for


def in_threads(machines, per_machine, body, **options):
    def one(rank):
        context = DistributedContext(
            rank=rank,
            size=machines * per_machine,
            local_rank=rank % per_machine,
            local_size=per_machine,
            cross_rank=rank // per_machine,
            cross_size=machines,
            **options,
        )
        try:
            return body(context)
        finally:
            context.close()

    with ThreadPoolExecutor(machines * per_machine) as pool:
        return list(pool.map(one, range(machines * per_machine)))


def every_call(context):
    names = (
        "gather",
        "allgather",
        "broadcast",
        "gather_local",
        "allgather_local",
        "broadcast_local",
    )
    return [getattr(context, name)(context.get_rank()) for name in names]


def test_a_context_of_one_needs_no_chief(tmp_path):
    assert in_threads(1, 1, every_call) == [[[0], [0], 0, [0], [0], 0]]
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def across_hosts(monkeypatch):
    """The options of a job that meets over TCP, on a port that nobody else can be given."""
    monkeypatch.setenv("GATHERD_TOKEN", cli("token").stdout)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield {"chief_ip": "127.0.0.1", "pub_port": reserved.getsockname()[1] - 2, "port_offset": 2}


def test_local_calls_stay_on_their_machine(across_hosts):
    everyone = [0, 1, 2, 3]
    assert in_threads(2, 2, every_call, force_tcp=True, **across_hosts) == [
        [everyone, everyone, 0, [0, 1], [0, 1], 0],
        [None, everyone, 0, None, [0, 1], 0],
        [None, everyone, 0, [2, 3], [2, 3], 2],
        [None, everyone, 0, None, [2, 3], 2],
    ]


def test_across_hosts_it_needs_a_token(across_hosts, monkeypatch):
    monkeypatch.delenv("GATHERD_TOKEN")
    assert "GATHERD_TOKEN" in str(error_of(in_threads, 2, 1, every_call, **across_hosts))


def test_rank_0_may_close_first(across_hosts):
    closed = []

    def body(context):
        if context.rank == 0:
            closed.append(context.close())
        wait_for(lambda: closed)
        return context.allgather_local(context.rank) if context.cross_rank else None

    assert in_threads(2, 2, body, **across_hosts)[3] == [2, 3]


@pytest.mark.parametrize("method", ["broadcast", "broadcast_local"])
def test_the_sender_of_a_broadcast_goes_on_at_once_and_may_close(method):
    closed = []

    def body(context):
        broadcast = getattr(context, method)
        # More than can be under way at once, and one that the chief has to fetch.
        objects = [*range(300), np.arange(40_000.0).tobytes(), *range(100)]
        if context.rank == 0:
            assert [broadcast(one) for one in objects] == objects
            broadcast("nobody asks for this")
            return closed.append(context.close())
        assert [broadcast(None) for _ in range(301)] == objects[:301]
        wait_for(lambda: closed)
        assert [broadcast(None) for _ in range(100)] == objects[301:]

    in_threads(1, 3, body)
    status = json.loads(cli("status", "--json").stdout)
    assert status["healthy"] and not status["findings"]


def test_determineds_preemption_runs_on_it():
    def body(context):
        with core.DummyPreemptContext(context, core.PreemptMode.WorkersAskChief) as preemption:
            return [preemption.should_preempt() for _ in range(2 if context.rank else 3)]

    assert in_threads(1, 2, body) == [[False] * 3, [False] * 2]


def test_from_torch_distributed_shares_an_open_worker(job):
    def body(w):
        context = DistributedContext.from_torch_distributed()
        result = context.allgather(
            (context.get_local_rank(), context.get_size(), context.get_num_agents())
        )
        context.close()
        return result, w.allgather(0)

    shared = {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "GROUP_RANK": 0, "GROUP_WORLD_SIZE": 1}
    ranks = [
        job.start(rank, 2, body, env=shared | {"RANK": rank, "LOCAL_RANK": rank})
        for rank in range(2)
    ]
    assert [rank.result() for rank in ranks] == [([(0, 2, 1), (1, 2, 1)], [0, 0])] * 2


def test_the_metric_helpers_return_what_determineds_do():
    def body(context):
        rank = context.rank
        batches = [
            {"loss": rank + i, "maybe": rank or None, "array": np.array([rank, 1.0])}
            for i in range(0 if rank == 1 else 2)
        ]
        metrics = {"acc": rank / 4} if batches else {}
        ours = (
            determined.combine_metrics_across_processes(context, metrics, len(batches)),
            determined.combine_and_average_training_metrics(context, batches),
        )
        theirs = (
            real._combine_metrics_across_processes(context, metrics, len(batches)),
            real._combine_and_average_training_metrics(context, batches),
        )
        assert (ours[1] is batches) == (rank != 0)
        return ours, theirs

    results = in_threads(1, 3, body)
    for ours, theirs in results:
        assert repr(ours) == repr(theirs)
    assert results[0][0][0] == ({"acc": [0, 0.5]}, [2, 2])
    assert results[0][0][1][0]["array"].shape == ()


def test_transposing():
    rows = [{"a": 1, "b": 3}, {"a": 2, "b": 4}]
    columns = determined.list_to_dict([*rows, {"c": 5}])
    assert columns == real_util._list_to_dict([*rows, {"c": 5}])
    assert determined.dict_to_list(determined.list_to_dict(rows)) == rows
    with pytest.raises(ValueError, match="one length"):
        determined.dict_to_list(columns)


class Stage(enum.IntEnum):
    TRAIN = 1


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    path: Path
    stage: Stage


def test_everyday_objects_arrive_as_they_were_sent():
    objects = [
        Path("a/b"),
        {Path("c"): {1, (2, 3)}},
        frozenset("ab"),
        uuid.UUID(int=7),
        2**100,
        1j,
        range(3),
        decimal.Decimal("0.1"),
        datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc),
        datetime.timedelta(1, 2),
        collections.OrderedDict(a=1),
        collections.Counter("aab"),
        argparse.Namespace(lr=[0.1]),
        Checkpoint(Path("d"), Stage.TRAIN),
        determined.MetricsInfo({"x": 1}, 2),
    ]

    def body(context):
        # As with Determined, it does not matter what the others pass to a broadcast.
        own = objects if context.rank == 0 else object()
        calls = [context.broadcast(own), context.broadcast_local(own)]
        return [*calls, context.allgather(objects)[1], context.allgather_local(objects)[0]]

    for results in in_threads(1, 2, body):
        assert results == [objects] * 4 and list(map(repr, results[0])) == list(map(repr, objects))


def test_an_object_that_only_pickle_could_send_is_refused_on_every_rank():
    errors = in_threads(1, 2, lambda context: error_of(context.allgather, [1, print][context.rank]))
    assert all(
        isinstance(error, gatherd.Error) and "builtin_function" in str(error) for error in errors
    )


def test_the_place_comes_from_horovod_deepspeed_or_tensorflow(monkeypatch):
    monkeypatch.setattr(
        DistributedContext, "__init__", lambda self, **place: vars(self).update(place)
    )
    place = {
        "rank": 5,
        "size": 8,
        "local_rank": 1,
        "local_size": 4,
        "cross_rank": 1,
        "cross_size": 2,
    }
    hvd = types.SimpleNamespace(**{key: lambda value=value: value for key, value in place.items()})
    assert vars(DistributedContext.from_horovod(hvd, "node0")) == place | {"chief_ip": "node0"}

    assert "CROSS_SIZE" in str(error_of(DistributedContext.from_deepspeed))
    for key, value in place.items():
        monkeypatch.setenv("WORLD_SIZE" if key == "size" else key.upper(), str(value))
    assert vars(DistributedContext.from_deepspeed("node0")) == place | {"chief_ip": "node0"}

    distribute = types.SimpleNamespace(MultiWorkerMirroredStrategy=lambda: "the strategy")
    monkeypatch.setitem(sys.modules, "tensorflow", types.SimpleNamespace(distribute=distribute))
    config = {"cluster": {"worker": ["node0:1", "node1:1"]}, "task": {"type": "worker", "index": 1}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    context, strategy = DistributedContext.from_tf_config()
    assert (context.rank, context.cross_size, context.chief_ip, strategy) == (
        1,
        2,
        "node0",
        "the strategy",
    )
