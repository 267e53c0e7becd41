"""Writing a large file past Linux's page cache.

Checkpoints and stored replies are seldom read again. Through the cache, one costs more than its hash.
"""

import errno
import mmap
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np

from fedmed.protocol.buffers import Buffer

# The disk is given whole pieces of this size, from memory that starts at a page.
PIECE_BYTES = 4 << 20


def write_parts(file: BinaryIO, parts: Sequence[Buffer]) -> None:
    """Write the parts in a row to a new, empty file."""
    if sum(map(len, parts)) < 2 * PIECE_BYTES or sys.platform != "linux":
        file.writelines(parts)
        return
    memory = np.empty(PIECE_BYTES + mmap.PAGESIZE, np.uint8)
    piece, used = memory[-memory.ctypes.data % mmap.PAGESIZE :][:PIECE_BYTES].data, 0
    for rest in (memoryview(part) for part in parts):
        while rest:
            size = min(len(rest), PIECE_BYTES - used)
            piece[used : used + size] = rest[:size]
            rest, used = rest[size:], used + size
            if used == PIECE_BYTES:
                _write_piece(file, piece)
                used = 0
    file.write(piece[:used])


def _write_piece(file: BinaryIO, piece: memoryview) -> None:
    written = 0
    try:
        with _direct(file.fileno()):
            written = os.write(file.fileno(), piece)
    except OSError as error:
        # This is how a file system says that it writes only through the cache.
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
            raise
    file.write(piece[written:])
    file.flush()


@contextmanager
def _direct(descriptor: int) -> Iterator[None]:
    import fcntl  # Windows has none.

    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_DIRECT)
    try:
        yield
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)
