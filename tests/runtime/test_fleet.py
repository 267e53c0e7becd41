"""The contract with Flower's private modules: the link's rules, over real gRPC in one process."""

import json
import random
import threading
from contextlib import closing, suppress
from datetime import timedelta
from importlib.metadata import version
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from flwr.app import DEFAULT_TTL, Array, ArrayRecord, Message, Metadata, RecordDict
from flwr.client.grpc_rere_client import node_auth_client_interceptor
from flwr.common.constant import PUBLIC_KEY_HEADER, SIGNATURE_HEADER, TIMESTAMP_HEADER, ErrorCode
from flwr.proto.fab_pb2 import GetFabRequest
from flwr.server.superlink.fleet.grpc_rere import node_auth_server_interceptor
from flwr.supercore.date import now
from flwr.supercore.inflatable.inflatable_object import get_object_id
from flwr.supercore.runtime_version_compatibility import RuntimeVersionMetadata
from hypothesis import given
from hypothesis import strategies as st

from fedmed.protocol.base import fedmed_version
from fedmed.protocol.errors import FedmedError
from fedmed.runtime import fleet as fleet_module
from fedmed.runtime import message_objects, node_auth
from fedmed.runtime.address import parse_address
from fedmed.runtime.causes import passing_cause, raise_if_lasting
from fedmed.runtime.connection import Connection
from fedmed.runtime.fleet import Fleet
from fedmed.runtime.keys import create_key
from fedmed.runtime.kit import read_kit
from fedmed.runtime.link_state import LinkState
from fedmed.runtime.message_objects import Oversized, gather, root_of
from fedmed.runtime.probe import WrongClock, probe_server
from fedmed.runtime.provision import revoke_center
from fedmed.runtime.superlink import handle_order, start_server
from fedmed.runtime.transfers import Upload
from support.federation import content, eventually, make_federation, passed


@pytest.fixture
def link(tmp_path):
    folder, *kit_dirs = make_federation(tmp_path, ("A", "B"))
    a, b = map(read_kit, kit_dirs)
    state = LinkState(folder)
    server = start_server(folder, parse_address(a.address), state, Fleet(state))
    with closing(Connection(a, "a")) as first, closing(Connection(b, "b")) as second:
        first.join()
        second.join()
        yield SimpleNamespace(folder=folder, state=state, kit=a, a=first, b=second)
    server.stop(0).wait()


def deflate(message):
    return passed(message_objects.deflate(message))


def inflate(objects):
    return message_objects.inflate(passed(gather(objects)))


def message(records, run_id=1, node_id=2):
    return Message(
        content=records, metadata=Metadata(run_id, "", 1, node_id, "", "", now().timestamp(), 600, "query")
    )


def post(link, data=(1,)):
    objects = deflate(message(content(data), link.state.run_id, link.a.node.node_id))
    link.state.post(objects)
    return root_of(objects)


def receive(connection):
    return connection.download(connection.next_request())


def send(connection, objects):
    return connection.upload(Upload(objects))


def collect(link, request_id):
    outcome, parts = handle_order(link.state, {"do": "collect", "ids": [request_id]}, {})
    return outcome, passed(parts)


def refusal(kit):
    with closing(Connection(kit, "other")) as connection, pytest.raises(grpc.RpcError) as caught:
        connection.join()
    return kit, caught.value.code(), caught.value.details()


def test_the_installed_release_is_the_one_that_was_checked():
    assert version("flwr") == "1.39.0"


@given(st.binary(max_size=200), st.dictionaries(st.sampled_from("abc"), st.text() | st.binary()))
def test_a_message_survives_being_taken_apart(data, settings):
    objects = deflate(message(content(np.frombuffer(data, np.uint8), **settings)))
    root, restored = root_of(objects), inflate(objects)
    assert restored.metadata.message_id == root
    assert restored.content["arrays"]["data"].numpy().tobytes() == data
    assert dict(restored.content["settings"]) == settings


def test_an_array_that_would_unfold_past_the_limit_is_refused():
    array = Array("uint8", (1 << 20,), "bytes", bytes(1 << 20))
    objects = deflate(message(RecordDict({"arrays": ArrayRecord({"data": array})})))
    body = json.dumps({"dtype": "uint8", "shape": [1], "stype": "bytes", "arraychunk_ids": [0] * 1025})
    objects[array.object_id] = f"Array {next(iter(array.children))} {len(body)}\0{body}".encode()
    with pytest.raises(Oversized):
        inflate(objects)


def test_arrays_that_list_too_many_chunks_are_refused_however_small_those_are():
    objects = deflate(message(content([1])))
    chunk = next(name for name, part in objects.items() if part.startswith(b"ArrayChunk"))
    for shape in range(2):
        listed = [0] * (message_objects.MAX_OBJECTS // 2)
        body = json.dumps({"dtype": "uint8", "shape": [shape], "stype": "bytes", "arraychunk_ids": listed})
        array = f"Array {chunk} {len(body)}\0{body}".encode()
        objects = {get_object_id(array): array} | objects
    with pytest.raises(Oversized):
        gather(objects)


@pytest.mark.parametrize("ending", ["collected", "late", "unfetched", "uncollected"])
def test_nothing_is_left_in_memory(link, ending):
    request_id = post(link)
    if ending != "unfetched":
        reply = deflate(Message(content([2]), reply_to=inflate(receive(link.a))))
        if ending == "late":
            link.state.forget(request_id)
        assert send(link.a, reply) == (ending != "late")
    if ending == "collected":
        assert collect(link, request_id) == ({"id": request_id}, passed(gather(reply)))
    else:
        link.state.forget(request_id)
    assert not len(link.state.store) and not link.state.exchanges


def test_a_centre_cannot_answer_for_another(link):
    request_id = post(link)
    request = inflate(receive(link.a))
    send(link.b, deflate(Message(content([2]), reply_to=request)))
    assert collect(link, request_id) == ({}, {})
    send(link.a, deflate(Message(content([3]), reply_to=request)))
    assert message_objects.inflate(collect(link, request_id)[1]).content["arrays"]["data"].numpy() == [3]


@pytest.mark.parametrize(("limit", "value"), [("MAX_MESSAGE_BYTES", 10_000), ("MAX_OBJECTS", 3)])
def test_a_reply_over_the_limit_is_dropped(link, monkeypatch, limit, value):
    monkeypatch.setattr(fleet_module, limit, value)
    request_id = post(link)
    send(link.a, deflate(Message(content(np.ones(20_000)), reply_to=inflate(receive(link.a)))))
    assert collect(link, request_id)[0]["failure"] == ErrorCode.REPLY_MESSAGE_UNAVAILABLE
    assert len(link.state.flower.object_store) == 0


def test_a_reply_whose_objects_do_not_match_their_hashes_never_arrives(link):
    request_id = post(link)
    reply = deflate(Message(content([2]), reply_to=inflate(receive(link.a))))
    chunk = next(name for name, part in reply.items() if part.startswith(b"ArrayChunk"))
    reply[chunk] = reply[chunk][:-1] + b"\x07"
    assert get_object_id(reply[chunk]) != chunk
    assert not send(link.a, reply)
    assert collect(link, request_id) == (
        {"id": request_id, "failure": ErrorCode.REPLY_MESSAGE_UNAVAILABLE},
        {},
    )


def test_a_reply_whose_array_lists_something_other_than_a_chunk_is_a_failure(link):
    request_id = post(link)
    reply = deflate(Message(content([2]), reply_to=inflate(receive(link.a))))
    other = next(name for name, part in reply.items() if part.startswith(b"ConfigRecord"))
    body = json.dumps({"dtype": "uint8", "shape": [1], "stype": "bytes", "arraychunk_ids": [0]})
    array = f"Array {other} {len(body)}\0{body}".encode()
    root = reply[root_of(reply)].split(b" ", 2)
    root = b" ".join([root[0], get_object_id(array).encode(), root[2]])
    assert send(link.a, {other: reply[other], get_object_id(array): array, get_object_id(root): root})
    assert collect(link, request_id)[0]["failure"] == ErrorCode.REPLY_MESSAGE_UNAVAILABLE


def test_a_reply_ends_the_wait_for_it(link):
    request_id = post(link)
    reply = deflate(Message(content([2]), reply_to=inflate(receive(link.a))))
    waiter = threading.Thread(target=link.state.wait, args=([request_id], 3600), daemon=True)
    waiter.start()
    send(link.a, reply)
    eventually(lambda: not waiter.is_alive())
    link.state.wait([request_id], 3600)
    assert "failure" not in collect(link, request_id)[0]


def test_a_centre_cannot_fetch_anothers_request(link):
    post(link)
    download = link.a.next_request()
    assert link.b.download(download) is None
    assert inflate(receive(link.a)).content["arrays"]["data"].numpy() == [1]


def test_a_step_may_outlast_flowers_message_lifetime(link):
    request = message(content(), link.state.run_id, link.a.node.node_id)
    request.metadata.created_at -= 13 * 3600
    request.metadata.ttl = DEFAULT_TTL
    link.state.post(objects := deflate(request))
    assert send(link.a, deflate(Message(content([2]), reply_to=inflate(receive(link.a)))))
    assert message_objects.inflate(collect(link, root_of(objects))[1]).content["arrays"]["data"].numpy() == [
        2
    ]


@pytest.mark.parametrize("lost", ["calls", "answers"])
def test_a_transfer_is_whole_whichever_calls_break(link, monkeypatch, lost):
    data = np.random.default_rng(0).integers(256, size=1 << 20, dtype=np.uint8)
    request_id, call, chance = post(link, data), link.a._call, random.Random(1)

    def unreliable(*given, **named):
        if chance.random() < 0.6:
            return call(*given, **named)
        if lost == "answers":
            call(*given, **named)
        link.a._pace.shrink()
        raise ConnectionResetError

    def repeated(step, *given):
        while True:
            with suppress(ConnectionResetError):
                return step(*given)

    monkeypatch.setattr(link.a, "_call", unreliable)
    request = inflate(repeated(link.a.download, repeated(link.a.next_request)))
    assert np.array_equal(request.content["arrays"]["data"].numpy(), data)
    reply = deflate(Message(content(~data), reply_to=request))
    assert repeated(link.a.upload, Upload(reply))
    assert link.state.overview()["transfers"] == {}
    assert collect(link, request_id)[1] == passed(gather(reply))


def test_a_new_client_ends_the_wait_for_the_old_one_which_cannot_come_back(link):
    request_id = post(link)
    receive(link.a)
    with closing(Connection(link.kit, "newer")) as newer:
        newer.join()
    assert collect(link, request_id)[0]["failure"] == ErrorCode.NODE_UNAVAILABLE
    with pytest.raises(grpc.RpcError, match="Another client"):
        link.a.join()


def test_a_node_never_fetches_an_app_bundle(link, monkeypatch):
    link.state.flower.run_ids[link.state.run_id].run.fab_hash = "a bundle with the server's code"
    requests, call = [], link.a._call
    monkeypatch.setattr(
        link.a, "_call", lambda *given, **named: requests.append(type(given[1])) or call(*given, **named)
    )
    post(link)
    assert send(link.a, deflate(Message(content([2]), reply_to=inflate(receive(link.a)))))
    assert requests and GetFabRequest not in requests


def test_an_unknown_key_is_refused(link):
    create_key(link.kit.private_key_file)
    with pytest.raises(FedmedError, match="does not accept centre A's key"):
        raise_if_lasting(*refusal(link.kit))


def test_a_revoked_key_is_refused(link):
    revoke_center(link.folder, "A")
    with pytest.raises(FedmedError, match="does not accept centre A's key"):
        raise_if_lasting(*refusal(link.kit))


def test_a_centre_cannot_join_under_anothers_public_key(link):
    before = link.state.overview()["online"]
    link.b._public_key = link.a._public_key
    with pytest.raises(grpc.RpcError, match="not on the roster"):
        link.b.join()
    assert link.state.overview()["online"] == before


@pytest.fixture
def same_proof(link, monkeypatch):
    """Centre A's headers, which the link has verified and remembers for the whole test."""
    monkeypatch.setattr(node_auth, "REUSE_SECONDS", 3600)
    headers = dict(link.a._signed_time.headers())
    monkeypatch.setattr(link.a._signed_time, "headers", headers.items)
    link.a.beat()
    return headers


def test_a_signature_is_verified_once_and_again_when_the_link_has_forgotten_it(link, same_proof, monkeypatch):
    monkeypatch.setattr(node_auth_server_interceptor, "verify_signature", lambda *_: False)
    link.a.beat()
    monkeypatch.setattr(node_auth, "REUSE_SECONDS", 0)
    with pytest.raises(grpc.RpcError, match="Invalid signature"):
        link.a.beat()


@pytest.mark.parametrize("header", [PUBLIC_KEY_HEADER, TIMESTAMP_HEADER, SIGNATURE_HEADER])
def test_a_remembered_signature_stands_for_no_other(link, same_proof, header):
    same_proof[header] = dict(link.b._signed_time.headers())[header]
    for _ in range(2):
        with pytest.raises(grpc.RpcError, match="Invalid signature"):
            link.a.beat()


@pytest.mark.parametrize("change", ["another node", "revoked"])
def test_a_remembered_signature_admits_only_its_own_node_while_that_is_on_the_roster(
    link, same_proof, change
):
    if change == "revoked":
        revoke_center(link.folder, "A")
        link.state.overview()
    else:
        link.a.node = link.b.node
    with pytest.raises(grpc.RpcError, match=r"Invalid node ID|has not joined"):
        link.a.beat()


def test_a_server_with_another_certificate_is_refused(link, tmp_path):
    _, stranger = make_federation(tmp_path / "other", address=link.kit.address)
    with pytest.raises(FedmedError, match="not one that this kit trusts"):
        raise_if_lasting(*refusal(read_kit(stranger)))


def test_another_release_of_flower_is_refused(link, monkeypatch):
    older = RuntimeVersionMetadata("flwr", "1.38.0", "SuperNode")
    monkeypatch.setattr(RuntimeVersionMetadata, "from_local_component", lambda name: older)
    with pytest.raises(FedmedError, match="same version of fedmed"):
        raise_if_lasting(*refusal(link.kit))


def test_a_wrong_clock_is_named(link, monkeypatch):
    monkeypatch.setattr(node_auth_client_interceptor, "now", lambda: now() + timedelta(hours=1))
    failure = refusal(link.kit)
    raise_if_lasting(*failure)
    assert "clock" in passing_cause(*failure)
    with pytest.raises(WrongClock):
        probe_server(link.kit)


def test_a_probe_checks_the_key_and_leaves_the_running_client_alone(link, monkeypatch):
    monkeypatch.setattr(fleet_module, "time", SimpleNamespace(time=lambda: now().timestamp() + 100))
    before = link.state.overview()
    answer = probe_server(link.kit)
    assert (answer.version, answer.clock_ahead_seconds) == (fedmed_version(), pytest.approx(-100, abs=5))
    assert link.state.overview() == before
    link.a.beat()
    revoke_center(link.folder, "A")
    with pytest.raises(FedmedError, match="does not accept centre A's key"):
        probe_server(link.kit)


def test_a_probe_recognises_a_server_that_has_only_flowers_answer_to_it(tmp_path, monkeypatch):
    monkeypatch.delattr(Fleet, "RegisterNode")
    folder, kit_dir = make_federation(tmp_path)
    kit, state = read_kit(kit_dir), LinkState(folder)
    server = start_server(folder, parse_address(kit.address), state, Fleet(state))
    with pytest.raises(FedmedError, match="earlier version of fedmed"):
        probe_server(kit)
    server.stop(0).wait()
