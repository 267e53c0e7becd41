"""The private line between a process and its child. Each direction has a socket and some shared memory.

Through a socket the kernel copies every byte into fresh pages and out again, which for a network's weights
costs about as much as TLS does. So the socket carries only notes, and says when the memory is full or free.
"""

import contextlib
import json
import mmap
import os
import socket
import struct
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

from fedmed.protocol.buffers import Buffer, filled
from fedmed.protocol.errors import ErrorCode, FedmedError

Note = dict[str, Any]
Objects = dict[str, bytes]
# Objects to be sent. Each arrives as its parts in a row.
Parts = dict[str, Sequence[Buffer]]

WINDOW_BYTES = 2 << 20
_LENGTH = struct.Struct("!I")


class Channel:
    """Carries a JSON note and named blocks of bytes at a time. Raises EOFError once the other end is gone.

    One thread may send while another receives. Sending bytes waits until the other end has taken them.
    """

    def __init__(self, files: Sequence[int]) -> None:
        """Take over the files of one end, as `channel_files` gives them."""
        self._out, self._in = _Lane(*files[:2]), _Lane(*files[2:])

    def send(self, note: Note, objects: Mapping[str, Sequence[Buffer]] | None = None) -> None:
        objects = objects or {}
        head = json.dumps([note, {name: sum(map(len, parts)) for name, parts in objects.items()}]).encode()
        self._out.tell(len(head), head)
        self._out.write(part for parts in objects.values() for part in parts)

    def receive(self) -> tuple[Note, Objects]:
        note, sizes = json.loads(self._in.listen(self._in.hear()))
        return note, {name: filled(size, self._in.read_into) for name, size in sizes.items()}

    def close(self) -> None:
        self._out.close()
        self._in.close()


def channel_files() -> tuple[list[int], list[int]]:
    """Return the open files of a new channel's two ends."""
    try:
        down, up = _lane_files(), _lane_files()
    except OSError as error:
        raise FedmedError(
            f"Cannot make the channel to Flower's process: {error.strerror}. If the temporary folder is full "
            "or read-only, free some space or set TMPDIR to another. Then run the same command again.",
            ErrorCode.DISK,
        ) from error
    return [*down[0], *up[0]], [*up[1], *down[1]]


class _Lane:
    """One end of one direction."""

    def __init__(self, socket_file: int, window_file: int) -> None:
        self._socket = socket.socket(fileno=socket_file)
        self._socket.set_inheritable(False)
        # A step takes any time, whatever default timeout the program has given its sockets.
        self._socket.setblocking(True)
        self._window = memoryview(mmap.mmap(window_file, WINDOW_BYTES))
        self._unread = self._window[:0]
        os.close(window_file)

    def write(self, parts: Iterable[Buffer]) -> None:
        used = 0
        for rest in (memoryview(part) for part in parts):
            while rest:
                if used == WINDOW_BYTES:
                    self._hand_over(used)
                    used = 0
                size = min(len(rest), WINDOW_BYTES - used)
                self._window[used : used + size] = rest[:size]
                rest, used = rest[size:], used + size
        if used:
            self._hand_over(used)

    def read_into(self, room: memoryview) -> None:
        done = 0
        while done < len(room):
            self._unread = self._unread or self._window[: self.hear()]
            size = min(len(self._unread), len(room) - done)
            room[done : done + size] = self._unread[:size]
            self._unread, done = self._unread[size:], done + size
            if not self._unread:
                # The sender may be gone by now, but what it wrote is whole.
                with contextlib.suppress(EOFError):
                    self.tell(0)

    def tell(self, number: int, text: bytes = b"") -> None:
        try:
            self._socket.sendall(_LENGTH.pack(number) + text)
        except OSError as error:
            raise EOFError from error

    def hear(self) -> int:
        return int(_LENGTH.unpack(self.listen(_LENGTH.size))[0])

    def listen(self, size: int) -> bytes:
        text = b""
        try:
            while len(text) < size and (more := self._socket.recv(size - len(text))):
                text += more
        except OSError as error:
            raise EOFError from error
        if len(text) < size:
            raise EOFError
        return text

    def close(self) -> None:
        # Closing alone would not end a read in another thread.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _hand_over(self, size: int) -> None:
        self.tell(size)
        self.hear()


def _lane_files() -> list[tuple[int, int]]:
    with _nameless_file() as window:
        # On a full disk, the first write into a mapped hole would kill the process.
        window.write(bytes(WINDOW_BYTES))
        window.flush()
        return [(end.detach(), os.dup(window.fileno())) for end in socket.socketpair()]


def _nameless_file() -> IO[bytes]:
    if sys.platform == "linux":
        # A Python that was built for an old glibc has no such call, and a sandbox may forbid it.
        with contextlib.suppress(AttributeError, OSError):
            return os.fdopen(os.memfd_create("fedmed"), "r+b")
    return tempfile.TemporaryFile()
