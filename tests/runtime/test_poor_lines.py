"""Real links and nodes, joined by a line that breaks."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

from fedmed.runtime.address import parse_address
from fedmed.runtime.kit import read_kit
from fedmed.runtime.link import open_federation
from fedmed.runtime.provision import set_address
from support.federation import eventually, make_federation, request, running
from support.line import Line

DATA = np.random.default_rng(0).integers(256, size=6_000_000, dtype=np.uint8)


def line_for(kit, **faults):
    line = Line(parse_address(read_kit(kit).address), **faults)
    set_address(kit, str(line.address))
    return line


def reply_to(federation, request_id):
    def poll():
        federation.online()
        return federation.grid.pull_messages([request_id])

    (reply,) = eventually(poll)
    federation.online()
    return reply.content["arrays"]["data"].numpy()


@pytest.mark.slow
def test_transfers_resume_on_a_line_that_never_carries_one_of_flowers_objects_whole(tmp_path):
    server, kit = make_federation(tmp_path)
    breaks, progress = [], []
    watcher = SimpleNamespace(broke=lambda *broken: breaks.append(broken), changed=progress.append)
    with (
        line_for(kit, bytes_per_second=3e6, cut_after_seconds=1) as line,
        running(kit) as center,
        open_federation(server, watcher=watcher) as federation,
    ):
        tokens = eventually(federation.online)
        (request_id,) = federation.grid.push_messages([request(federation, "A", data=DATA)])
        assert np.array_equal(reply_to(federation, request_id), ~DATA)
        assert (center.calls, federation.online(), federation.transfers) == (1, tokens, {})
    assert max(line.moved.values()) < 2.5 * DATA.size
    assert center.heard("MB of a request. The download will resume")
    assert center.heard("of 6.0 MB of the reply. The upload will resume")
    assert {(name, transfer.direction) for name, transfer in breaks} == {("A", "down"), ("A", "up")}
    assert {under_way["A"].direction for under_way in progress if under_way} == {"down", "up"}
    assert all(transfer.progress.endswith("of 6.0 MB") for _, transfer in breaks)


@pytest.mark.slow
def test_a_silent_outage_of_35_seconds_loses_no_work(tmp_path):
    """A finishes its step during the outage. B is cut off in an upload, which only keepalive notices."""
    server, kit_a, kit_b = make_federation(tmp_path, ("A", "B"))
    with (
        line_for(kit_a) as line_a,
        line_for(kit_b, bytes_per_second=6e6) as line_b,
        running(kit_a) as a,
        running(kit_b) as b,
        open_federation(server) as federation,
    ):
        eventually(lambda: len(federation.online()) == 2)
        tokens = federation.online()
        ids = federation.grid.push_messages(
            [request(federation, "A", "slow", [5]), request(federation, "B", data=DATA)]
        )
        eventually(lambda: a.busy.is_set() and line_b.moved["up"] > 1e6)
        for line in (line_a, line_b):
            line.fall_silent(35)
        a.release.set()
        time.sleep(33)
        assert federation.online() == {}
        assert federation.grid.pull_messages(ids) == []
        assert federation.transfers["B"].direction == "up"
        assert reply_to(federation, ids[0]) == [250]
        assert np.array_equal(reply_to(federation, ids[1]), ~DATA)
        assert (a.calls, b.calls, federation.online()) == (1, 1, tokens)
        assert b.heard("The upload will resume")
