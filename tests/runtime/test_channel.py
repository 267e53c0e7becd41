import errno
import os
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from fedmed.protocol.errors import FedmedError
from fedmed.runtime.channel import WINDOW_BYTES, Channel, channel_files
from fedmed.runtime.supernode import SuperNode
from support.federation import passed

DATA = np.random.default_rng(0).bytes(2 * WINDOW_BYTES + 5)


@pytest.fixture
def ends():
    ends = [Channel(files) for files in channel_files()]
    with ThreadPoolExecutor(3) as pool:
        yield (*ends, pool)
        for end in ends:
            end.close()


@pytest.mark.parametrize("size", [0, 1, WINDOW_BYTES - 1, WINDOW_BYTES, WINDOW_BYTES + 1, len(DATA)])
def test_objects_of_any_size_pass_both_ways_at_once(ends, size):
    near, far, pool = ends
    down = {"a": [DATA[:size]], "empty": [], "b": [b"head", memoryview(DATA)[1:size]]}
    up = {"c": [DATA[::-1][:size]]}
    for number in range(2):
        sending = [pool.submit(near.send, {"n": number}, down), pool.submit(far.send, {}, up)]
        assert far.receive() == ({"n": number}, passed(down))
        assert near.receive() == ({}, passed(up))
        assert [one.result() for one in sending] == [None, None]


def test_a_sender_learns_that_the_other_end_has_gone(ends):
    near, far, pool = ends
    sending = pool.submit(near.send, {}, {"a": [DATA]})
    far.close()
    assert isinstance(sending.exception(), EOFError)


def test_a_note_outlasts_its_sender(ends):
    near, far, _ = ends
    near.send({"problem": "last words"})
    near.close()
    assert far.receive() == ({"problem": "last words"}, {})
    with pytest.raises(EOFError):
        far.receive()


@pytest.mark.parametrize("memory_files", ["missing", "forbidden"])
def test_a_channel_needs_no_memory_files(monkeypatch, request, memory_files):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    if memory_files == "forbidden":
        monkeypatch.setattr(os, "memfd_create", Mock(side_effect=PermissionError), raising=False)
    near, far, pool = request.getfixturevalue("ends")
    pool.submit(near.send, {}, {"a": [DATA]})
    assert far.receive() == ({}, {"a": DATA})


def test_a_full_temporary_folder_is_one_clear_error_at_the_start(monkeypatch, tmp_path):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with (tmp_path / "window").open("w+b") as file:
        # A full disk lets a file be made longer, but takes no bytes.
        file.write = Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda: file)
        with pytest.raises(FedmedError, match=r"No space left.*TMPDIR"):
            channel_files()


def test_a_program_s_default_timeout_for_sockets_does_not_end_a_channel(request):
    socket.setdefaulttimeout(0)
    try:
        near, far, pool = request.getfixturevalue("ends")
    finally:
        socket.setdefaulttimeout(None)
    pool.submit(near.send, {}, {"a": [DATA] * 4})
    assert far.receive() == ({}, {"a": DATA * 4})


def test_a_node_that_cannot_take_a_reply_ends_so_that_its_parent_does_not_wait_for_ever(monkeypatch, capsys):
    monkeypatch.setattr(os, "_exit", Mock(side_effect=SystemExit))
    with pytest.raises(SystemExit):
        SuperNode(None, Mock(receive=Mock(side_effect=MemoryError)))._listen_to_parent()
    assert "MemoryError" in capsys.readouterr().err
