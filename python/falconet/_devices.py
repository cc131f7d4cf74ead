"""The devices that a model can run on."""

from dataclasses import dataclass

from falconet import _core


@dataclass(frozen=True)
class DeviceInfo:
    """A device that a model can run on, or that it could run on if a driver were installed.

    Attributes:
        backend: Its name for a Session or Trainer, such as "cpu" or "vulkan:0".
        kind: "CPU", "discrete GPU", "integrated GPU", "plug-in", or "software" for a GPU driver
            on the CPU.
        unavailable: Why it can't be used, and what to install. Empty if it can.
    """

    backend: str
    kind: str
    description: str
    unavailable: str


def devices() -> list[DeviceInfo]:
    """Lists every backend and each device of a GPU driver, which this loads."""
    return [DeviceInfo(*fields) for fields in _core.devices()]
