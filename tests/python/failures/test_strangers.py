"""Wrong tokens, and messages that break the protocol."""

import os
import re
import socket
import struct
from pathlib import Path

import pytest
import zmq

import gatherd
import wire
from harness import cli, error_of, wait_for


def peak_mib(process):
    return (
        int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
    )


def test_strangers_are_counted_and_the_job_goes_on(job, monkeypatch):
    job.start_chief("--bind", "tcp://127.0.0.1:0")
    monkeypatch.setenv("GATHERD_TOKEN", "not the token " * 3)
    error = error_of(job.connect, address=job.chief_file()["address"])
    assert isinstance(error, gatherd.Refused) and "GATHERD_TOKEN" in str(error)
    whole = wire.contribution(0, wire.REDUCE, b"payload!")
    for frame in (whole[:30], whole[:-16] + struct.pack("<Q", 2**60) + whole[-8:]):
        with wire.RawWorker(job.chief_file()["local_address"]) as raw:
            raw.send(frame)
            assert b"cut off" in raw.receive(wire.REFUSAL)
    wait_for(lambda: "(refusal 3)" in job.chief_log())
    monkeypatch.setenv("GATHERD_TOKEN", job.chief_file()["token"])
    results = job.run(
        2, lambda w: w.reduce({"x": [1, 3][w.rank]}), address=job.chief_file()["address"]
    )
    assert results == [{"x": 2}] * 2


def test_a_missing_token_is_refused_for_workers_and_viewers(job):
    job.start_chief("--bind", "tcp://127.0.0.1:0")
    address = job.chief_file()["address"]
    error = error_of(job.connect, address=address)
    assert isinstance(error, gatherd.Refused) and "wants a token" in str(error)
    wrong = os.environ | {"GATHERD_TOKEN": cli("token").stdout}
    for command in ("status", "tail"):
        result = cli(command, "--address", address, env=wrong)
        assert result.returncode == 1 and "another token" in result.stderr


def test_the_chiefs_public_key_alone_admits_nobody(job):
    job.start_chief("--bind", "tcp://127.0.0.1:0")
    file = job.chief_file()
    with wire.RawWorker(file["address"], file["token"], worker_token="another") as stranger:
        stranger.say_hello(0, 1)
        wait_for(lambda: "refused a connection with a wrong token" in job.chief_log())
    with wire.RawWorker(file["address"], file["token"]) as friend:
        assert friend.join(0, 1)["attempt"] == 0


def test_a_connection_cannot_speak_for_another_rank(job):
    job.start_chief()
    with wire.RawWorker(job.chief_file()["local_address"]) as raw:
        raw.join(0, 2)
        raw.say_hello(1, 2)
        assert b"cannot speak for another" in raw.receive(wire.NOTICE)
        assert [rank["state"] for rank in job.status()["ranks"]][1] == "never seen"


@pytest.mark.parametrize(
    ("frames", "complaint"),
    [
        ([wire.frame(wire.HELLO, b"[" * 500_000)], b"deep"),
        ([wire.frame(wire.HELLO, b" " * 2_000_000)], b"the limit is"),
        ([wire.frame(wire.HELLO, b'{"rank":-1,"world_size":2,"incarnation":"a"}')], b"rank"),
        ([wire.frame(200, b"")], b"no known message type"),
        ([b"GD", b"in two frames"], b"cut off"),
    ],
    ids=["deep", "large", "negative", "unknown", "multipart"],
)
def test_a_bad_message_is_refused_with_its_cause(job, frames, complaint):
    job.start_chief()
    with wire.RawWorker(job.chief_file()["local_address"]) as raw:
        raw.socket.send_multipart(frames)
        assert complaint in raw.receive(wire.REFUSAL)
    assert job.status()["refusals"] == 1


def test_a_flood_is_counted_in_few_lines_and_little_memory_while_the_job_goes_on(job):
    chief = job.start_chief()
    whole = wire.contribution(0, wire.REDUCE, b"payload!")
    boast = whole[:-16] + struct.pack("<Q", 2**31) + whole[-8:]
    with job.connect() as w, wire.RawWorker(job.chief_file()["local_address"]) as raw:
        for _ in range(50):
            for _ in range(100):
                raw.send(boast)
            assert w.reduce({"x": 1}) == {"x": 1}
            for _ in range(100):
                raw.receive(wire.REFUSAL)
        assert job.status()["refusals"] == 5000
    assert job.chief_log().count("refused") < 60
    assert peak_mib(chief) < 64


def test_a_frame_over_the_limit_costs_its_connection_and_no_memory(job):
    chief = job.start_chief()
    with job.connect() as w, wire.RawWorker(job.chief_file()["local_address"]) as raw:
        with raw.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            raw.send(bytes(100 * 2**20))
            assert monitor.poll(60_000)
            raw.socket.disable_monitor()
        w.barrier()
        wait_for(lambda: "no whole message of at most 40 MiB (refusal 1)" in job.chief_log())
    assert peak_mib(chief) < 64


def test_a_frame_cut_off_on_the_wire_is_counted_and_harmless_visitors_are_not(job):
    job.start_chief("--bind", "tcp://127.0.0.1:0", "--insecure")
    address = job.chief_file()["address"]
    port = int(address.rpartition(":")[2])
    for _ in range(20):
        socket.create_connection(("127.0.0.1", port)).close()
        job.connect(address=address).close()
        assert job.status()["refusals"] == 0
    greeting = (b"\xff" + bytes(8) + b"\x7f\3\0NULL").ljust(64, b"\0")
    ready = b"\5READY\x0bSocket-Type\0\0\0\6DEALER"
    with socket.create_connection(("127.0.0.1", port), timeout=60) as stranger:
        stranger.sendall(greeting)
        received = b""
        while b"READY" not in received:
            received += stranger.recv(4096)
        stranger.sendall(bytes([4, len(ready)]) + ready + bytes([0, 200]) + b"only this")
    wait_for(lambda: "no whole message" in job.chief_log())
    assert job.status()["refusals"] == 1
