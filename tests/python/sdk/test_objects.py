"""Objects keep their type, also through a C++ rank."""

import collections
import random

import numpy as np
import pytest
import torch

from harness import BUILT, error_of

NUMPY_TYPES = [
    "?",
    "i1",
    "i2",
    "i4",
    "i8",
    "u1",
    "u2",
    "u4",
    "u8",
    "f2",
    "f4",
    "f8",
    "c8",
    "U3",
    "S2",
    "M8[s]",
]
TORCH_TYPES = [
    torch.bool,
    torch.uint8,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.complex64,
]


def random_array(rng):
    shape = [rng.randrange(4) for _ in range(rng.randrange(4))]
    return np.random.default_rng(rng.randrange(2**32)).integers(0, 100, shape).T


def random_key(rng, depth=0):
    return rng.choice(
        [
            lambda: None,
            lambda: rng.random() < 0.5,
            lambda: rng.choice([0, -1, 2**63 - 1, -(2**63), rng.getrandbits(60)]),
            lambda: rng.choice([-0.0, 1e-320, float("inf"), float("nan"), rng.random()]),
            lambda: "".join(rng.choices("a\0é∑😀\n", k=rng.randrange(5))),
            lambda: rng.randbytes(rng.randrange(5)),
            lambda: np.array(rng.randrange(1, 99)).astype(rng.choice(NUMPY_TYPES))[()],
            lambda: tuple(random_key(rng, depth + 1) for _ in range(rng.randrange(3 - depth))),
        ]
    )()


def random_object(rng, depth=0):
    def some():
        return [random_object(rng, depth + 1) for _ in range(rng.randrange(5 - depth))]

    return rng.choice(
        [
            lambda: random_key(rng),
            lambda: np.asarray(random_array(rng)).astype(rng.choice(NUMPY_TYPES)),
            lambda: torch.as_tensor(random_array(rng)).to(rng.choice(TORCH_TYPES)),
            some,
            lambda: tuple(some()),
            lambda: {repr(key): item for item in some() for key in [rng.random()]},
            lambda: {random_key(rng): random_object(rng, depth + 1)} if depth < 4 else None,
        ]
    )()


def fingerprint(value):
    if isinstance(value, dict):
        return dict, [(fingerprint(key), fingerprint(item)) for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return type(value), [fingerprint(item) for item in value]
    if isinstance(value, (np.ndarray, np.generic, torch.Tensor)):
        return type(value), value.dtype, value.shape, value.tolist()
    return type(value), repr(value)


def test_random_objects_come_back_from_a_cpp_rank_as_they_were(job):
    cpp = job.spawn(
        BUILT / "mixed_rank",
        "echo",
        env={"GATHERD_DIR": job.dir, "GATHERD_RANK": 0, "GATHERD_WORLD_SIZE": 2},
    )
    with job.connect(1, 2) as w:
        w.broadcast(1000, src=1)
        for seed in range(1000):
            sent = random_object(random.Random(seed))
            w.broadcast(sent, src=1)
            assert fingerprint(w.broadcast(None)) == fingerprint(sent), seed
    assert cpp.wait(60) == 0, cpp.output


def test_results_are_writable_and_detached(solo):
    array, tensor = solo.broadcast([np.arange(3, dtype=">i4"), torch.ones(2, requires_grad=True)])
    array += 1
    tensor += 1
    assert (array.tolist(), array.flags.aligned, tensor.tolist()) == ([1, 2, 3], True, [2, 2])


def test_a_subclass_of_a_container_comes_back_as_its_base(solo):
    ordered = collections.OrderedDict(a=1, b=torch.Size([2]))
    ordered.move_to_end("a")
    assert repr(solo.broadcast(ordered)) == "{'b': (2,), 'a': 1}"


@pytest.mark.parametrize(
    "value",
    [
        object(),
        {1},
        1j,
        2**63,
        bytearray(1),
        range(2),
        [{"deep": print}],
        np.array([None]),
        np.zeros(1, "i4,f4"),
        torch.eye(2).to_sparse(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_anything_else_is_a_type_error(solo, value):
    assert isinstance(error_of(solo.allgather, value), TypeError)
    assert solo.allgather(1) == [1]


def test_nesting_has_a_limit(solo):
    endless = []
    endless.append(endless)
    assert "nested more than 64 deep" in str(error_of(solo.allgather, endless))
