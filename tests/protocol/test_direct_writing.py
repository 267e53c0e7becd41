import errno
import os
import sys

import numpy as np
import pytest

from fedmed.protocol.direct_writing import PIECE_BYTES
from fedmed.protocol.errors import FedmedError
from fedmed.protocol.files import write_atomically

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux writes past its cache")

DATA = np.random.default_rng(0).bytes(2 * PIECE_BYTES + 4097)


def failing(code):
    def write(*_):
        raise OSError(code, os.strerror(code))

    return write


@pytest.mark.parametrize("size", [2 * PIECE_BYTES, len(DATA)])
@pytest.mark.parametrize("disk", ["willing", "refusing", "unable", "short"])
def test_a_large_file_is_whole(tmp_path, monkeypatch, size, disk):
    write = os.write
    writes = {
        "willing": write,
        "refusing": failing(errno.EINVAL),
        "unable": failing(errno.EOPNOTSUPP),
        "short": lambda to, piece: write(to, piece[:4096]),
    }
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", writes[disk])
        write_atomically(tmp_path / "file", [DATA[:7], b"", memoryview(DATA)[7:size]])
    assert (tmp_path / "file").read_bytes() == DATA[:size]


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    write_atomically(tmp_path / "file", b"old")
    with monkeypatch.context() as patch, pytest.raises(FedmedError, match="No space left"):
        patch.setattr(os, "write", failing(errno.ENOSPC))
        write_atomically(tmp_path / "file", DATA)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
