"""One of 2 JAX processes with 2 devices each, which compare their arrays with the global ones."""

import itertools
import os

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import gatherd
from harness import error_of, run_checks

WHOLE = np.arange(-20.0, 28, dtype=np.float32).reshape(4, 12)


def every_reducer(x, where=None):
    names = ("mean", "sum", "min", "max", "norm", "stats", "quantiles", "histogram")
    metrics = {name: getattr(gatherd, name)(x, where=where) for name in names}
    return metrics | {"each": gatherd.sum(x, where=where, elementwise=True)}


def placed(whole, devices, *axes):
    sharding = NamedSharding(Mesh(devices, ("a", "b")), PartitionSpec(*axes))
    return jax.make_array_from_callback(whole.shape, sharding, lambda index: whole[index])


def assert_as_whole(w, devices, reports):
    for axes in [(), ("a",), ("b",), ("a", "b"), (None, ("b", "a"))]:
        x, mask = placed(WHOLE, devices, *axes), WHOLE % 3 == 0
        for where in (None, mask, placed(mask, devices, *axes), placed(mask, devices)):
            result = w.reduce(every_reducer(x, where) if reports else {})
            whole = every_reducer(WHOLE, None if where is None else mask)
            for key, want in w.reduce(whole if w.rank == 0 else {}).items():
                np.testing.assert_allclose(result[key], want, rtol=1e-13, err_msg=f"{key} {axes}")
        assert w.reduce({"same": gatherd.same(x), "list": gatherd.max([x, x])}) == {
            "same": True,
            "list": 27,
        }


def arrays_on_one_hosts_devices(w):
    assert_as_whole(w, np.reshape(jax.local_devices(), (2, 1)), reports=w.rank == 1)


def arrays_across_hosts(w):
    assert_as_whole(w, np.reshape(jax.devices(), (2, 2)), reports=True)
    x = placed(WHOLE, np.reshape(jax.devices(), (2, 2)), "a")
    assert "cover it evenly" in str(error_of(w.reduce, {"x": x} if w.rank else {}))


def a_loss_from_jit(w):
    x = placed(WHOLE, np.reshape(jax.local_devices(), (2, 1)), "a")
    loss = jax.jit(jnp.mean)(x)
    assert len(loss.sharding.device_set) == 2
    assert w.reduce({"loss": loss}) == {"loss": 3.5} and w.allreduce(loss) == 7


def a_logged_array_can_be_donated(w):
    update = jax.jit(lambda x: x + 1, donate_argnums=0)
    devices = np.reshape(jax.local_devices(), (2, 1))
    makers = (
        lambda: jnp.array(WHOLE),
        lambda: placed(WHOLE, devices, "a"),
        lambda: placed(WHOLE, devices),
    )
    for make, reducer in itertools.product(makers, (gatherd.mean, lambda x: gatherd.norm([x]))):
        x = make() * 2
        addresses = [shard.data.unsafe_buffer_pointer() for shard in x.addressable_shards]
        w.log({str(reducer): reducer(x)}, step=0)
        updated = update(x)
        assert x.is_deleted()
        assert [
            shard.data.unsafe_buffer_pointer() for shard in updated.addressable_shards
        ] == addresses


CHECKS = [
    arrays_on_one_hosts_devices,
    arrays_across_hosts,
    a_loss_from_jit,
    a_logged_array_can_be_donated,
]

if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 2)
    address = f"127.0.0.1:{os.environ['MASTER_PORT']}"
    jax.distributed.initialize(
        address, 2, int(os.environ["RANK"]), coordinator_bind_address=address
    )
    with gatherd.connect(timeout=60) as worker:
        run_checks(CHECKS, worker)
