"""Where JAX computes in float64. Training never does, and a TPU cannot."""

import contextlib
from collections.abc import Iterator

import jax


def float64_devices() -> list[jax.Device]:
    """Those of this process."""
    return jax.local_devices(backend="cpu" if jax.default_backend() == "tpu" else None)


def free_accelerators() -> dict[jax.Device, float]:
    """Those of them that are no CPU, with the bytes that each has free."""
    return {
        device: stats.get("bytes_limit", 0) - stats.get("bytes_in_use", 0)
        for device in float64_devices()
        if device.platform != "cpu" and (stats := device.memory_stats())
    }


def float64_device_for(nbytes: float) -> jax.Device:
    """Returns the first accelerator with float64 and so many bytes free, or else the host's CPU."""
    roomy = (device for device, free in free_accelerators().items() if nbytes <= free)
    return next(roomy, None) or jax.local_devices(backend="cpu")[0]


@contextlib.contextmanager
def in_float64(device: jax.Device | None = None) -> Iterator[None]:
    """A scope in which JAX computes in float64: on an accelerator, if there is one that can."""
    with jax.enable_x64(True), jax.default_device(device or float64_devices()[0]):
        yield


def on_host() -> contextlib.AbstractContextManager[None]:
    """The same on the CPU, for work that is too small to be worth sending away."""
    return in_float64(jax.local_devices(backend="cpu")[0])
