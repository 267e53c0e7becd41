import pytest

from fedmed.protocol.packed import CHUNK_BYTES
from fedmed.runtime.transfers import Pace


@pytest.mark.parametrize("bytes_per_second", [5e4, 1e6, 3e6])
def test_pieces_settle_near_a_second_of_the_line(bytes_per_second):
    pace = Pace()
    for _ in range(10):
        pace.record(pace.piece_bytes, pace.piece_bytes / bytes_per_second)
    assert 0.5 <= pace.piece_bytes / bytes_per_second <= 2


def test_pieces_shrink_when_a_fast_line_turns_slow():
    pace = Pace()
    for bytes_per_second in (1e9, 1e5):
        for _ in range(20):
            size = min(pace.piece_bytes, CHUNK_BYTES)
            pace.record(size, size / bytes_per_second)
        assert (pace.piece_bytes > CHUNK_BYTES) == (bytes_per_second == 1e9)
    assert 0.5 <= pace.piece_bytes / 1e5 <= 2
