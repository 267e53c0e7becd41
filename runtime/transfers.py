"""How far a message has travelled, so that a broken transfer goes on where it stopped."""

from dataclasses import dataclass, field

from fedmed.runtime.channel import Objects

_SMALLEST_PIECE = 32 << 10
_FIRST_PIECE = 256 << 10
_LARGEST_PIECE = 8 << 20
_PIECE_SECONDS = 1.0


class Pace:
    """Chooses how many bytes go in one call: about a second's worth, which is all that a break can lose."""

    def __init__(self) -> None:
        self.piece_bytes = _FIRST_PIECE

    def record(self, size: int, seconds: float) -> None:
        """Learn from a call that moved `size` bytes."""
        if size <= self.piece_bytes // 2:
            # A short piece's time is mostly latency. A nearly full one counts: no chunk fills the largest.
            return
        if seconds < _PIECE_SECONDS / 2:
            self.piece_bytes = min(2 * self.piece_bytes, _LARGEST_PIECE)
        elif seconds > 2 * _PIECE_SECONDS:
            self.shrink()

    def shrink(self) -> None:
        self.piece_bytes = max(self.piece_bytes // 2, _SMALLEST_PIECE)


@dataclass
class Download:
    """A request on its way to the centre."""

    request_id: str
    run_id: int
    names: list[str]  # of its objects, root last
    objects: Objects = field(default_factory=dict)
    pieces: list[bytes] = field(default_factory=list)  # of the next object
    done_bytes: int = 0


@dataclass
class Upload:
    """A reply on its way to the server."""

    objects: Objects
    sent: dict[str, int] = field(default_factory=dict)  # bytes of each object that the link has confirmed

    @property
    def done_bytes(self) -> int:
        return sum(self.sent.values())

    @property
    def total_bytes(self) -> int:
        return sum(map(len, self.objects.values()))
