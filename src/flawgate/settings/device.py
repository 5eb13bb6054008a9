"""The device names. `flawgate --help` imports this module, so it must not import pydantic."""

from typing import Literal, get_args

Device = Literal["auto", "cpu", "cuda"]
DEVICES: tuple[Device, ...] = get_args(Device)
DEVICE_VARIABLE = "FLAWGATE_DEVICE"
