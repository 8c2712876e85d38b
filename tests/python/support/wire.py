"""A worker written from proto/README.md alone, which can also break its rules."""

import hashlib
import json
import secrets
import struct

import zmq
from zmq.utils import z85

HELLO, WELCOME, REFUSAL, REINTRODUCE, NOTICE, GOODBYE, FAREWELL, CONTRIBUTION, ACK = range(9)
RELAY_HELLO = 22
LOG, BARRIER, REDUCE = range(3)
REFUSED = 6


def text(value):
    return struct.pack("<I", len(value.encode())) + value.encode()


def blob(value):
    return struct.pack("<Q", len(value)) + value


def frame(kind, body, version=1):
    return b"GD" + bytes([version, kind]) + body


def single_mean(value):
    return struct.pack("<BBd", 1, 0, value)


def contribution(round_number, kind, payload=b"", attempt=0, group=1):
    body = (
        struct.pack("<IQQ", attempt, group, round_number) + text("") + struct.pack("<IB", 0, kind)
    )
    body += text("") + struct.pack("<q", -1) + text("") + struct.pack("<i", -1) + text("")
    body += struct.pack("<qd", 60_000, 0.0) + text("wire.py") + text("")
    return frame(CONTRIBUTION, body + struct.pack("<Q", len(payload)) + blob(payload))


def log_batch(follows, step, key, value):
    names = struct.pack("<QI", follows, 2) + text("train") + text(key)
    return (
        names
        + struct.pack("<Iqd?", 0, step, 0.0, True)
        + blob(struct.pack("<I", 1) + single_mean(value))
    )


def secret_key(role, token):
    return z85.encode(hashlib.sha256(f"gatherd {role} {token}".encode()).digest())


class RawWorker:
    def __init__(self, address, token=None, worker_token=None):
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.setsockopt(zmq.RCVTIMEO, 60_000)
        self.socket.setsockopt(zmq.LINGER, 0)
        if token:
            self.socket.curve_serverkey = zmq.curve_public(secret_key("chief", token))
            self.socket.curve_secretkey = own = secret_key("worker", worker_token or token)
            self.socket.curve_publickey = zmq.curve_public(own)
        self.socket.connect(address)
        self.send = self.socket.send

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()

    def receive(self, kind):
        while (message := self.socket.recv())[3] != kind:
            pass
        return message[4:]

    def say_hello(self, rank, world_size, version=1, **members):
        hello = {"rank": rank, "world_size": world_size, "incarnation": secrets.token_hex(8)}
        self.send(frame(HELLO, json.dumps(hello | members).encode(), version))

    def join(self, rank, world_size):
        self.say_hello(rank, world_size)
        return json.loads(self.receive(WELCOME))

    def ack(self):
        """The round, the kind of failure or None, and the payload."""
        body = self.receive(ACK)
        _, _, round_number, failed = struct.unpack_from("<IQQ?", body)
        return (round_number, body[21], None) if failed else (round_number, None, body[37:])

    def leave(self):
        self.send(frame(GOODBYE, b"{}"))
        self.receive(FAREWELL)
