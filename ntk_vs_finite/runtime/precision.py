"""Chooses where JAX computes in float64, which limits need, training does not, and TPUs lack."""

import contextlib
from collections.abc import Iterator

import jax


def float64_devices() -> list[jax.Device]:
    """Returns this process's devices that can compute in float64. On a TPU host that is the CPU."""
    return jax.local_devices(backend="cpu" if jax.default_backend() == "tpu" else None)


def free_accelerators() -> dict[jax.Device, float]:
    """Returns the free memory, in bytes, of each accelerator that can compute in float64."""
    return {
        device: stats.get("bytes_limit", 0) - stats.get("bytes_in_use", 0)
        for device in float64_devices()
        if device.platform != "cpu" and (stats := device.memory_stats())
    }


def float64_device_for(nbytes: float) -> jax.Device:
    """Returns the first accelerator with float64 and `nbytes` free, or else the host's CPU."""
    roomy = (device for device, free in free_accelerators().items() if nbytes <= free)
    return next(roomy, None) or jax.local_devices(backend="cpu")[0]


@contextlib.contextmanager
def in_float64(device: jax.Device | None = None) -> Iterator[None]:
    """Makes JAX compute in float64 within the context.

    Args:
      device: Where to compute. By default, the first of `float64_devices`.
    """
    with jax.enable_x64(True), jax.default_device(device or float64_devices()[0]):
        yield


def on_host() -> contextlib.AbstractContextManager[None]:
    """Returns a context in which JAX computes in float64 on the CPU, which suits small work."""
    return in_float64(jax.local_devices(backend="cpu")[0])
