"""What a model can run on."""

from dataclasses import dataclass

from falconet import _core


@dataclass(frozen=True)
class DeviceInfo:
    """Something that a model can run on, or could but for a missing driver.

    Attributes:
        backend: Its name for a Session or Trainer, such as "cpu" or "vulkan:0".
        kind: "CPU", "discrete GPU", "integrated GPU" or "software", a GPU driver on the CPU.
        unavailable: Why it can't be used, and what to install. Empty if it can.
    """

    backend: str
    kind: str
    description: str
    unavailable: str


def devices() -> list[DeviceInfo]:
    """Every backend, with an entry for each device of a GPU driver. It loads those drivers."""
    return [DeviceInfo(*fields) for fields in _core.devices()]
