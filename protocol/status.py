"""What a running server says of itself, in the file that `fedmed status` reads."""

from datetime import datetime
from typing import Literal

from fedmed.protocol.base import Record


class Status(Record):
    format: Literal[1] = 1
    study: str
    updated: datetime
    state: Literal["running", "finished", "stopped"] = "running"
    stage: str = "Starting"
    method: str | None = None
    round: int | None = None
    rounds: int | None = None
    seconds_left: float | None = None  # of training
    connected: dict[str, bool] = {}
    awaited: tuple[str, ...] = ()
    metrics_url: str | None = None


def spoken_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"
