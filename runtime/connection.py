"""One connection of a SuperNode to the Fleet API. It has no call that could fetch an app bundle."""

from typing import Any

import grpc
from flwr.client.grpc_rere_client.node_auth_client_interceptor import NodeAuthClientInterceptor
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import (
    ActivateNodeRequest,
    DeactivateNodeRequest,
    PullMessagesRequest,
    PushMessagesRequest,
)
from flwr.proto.fleet_pb2_grpc import FleetStub
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, PullObjectRequest, PushObjectRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.runtime_version_compatibility import RuntimeVersionMetadata

from fedmed.runtime.address import parse_address, proxy_for
from fedmed.runtime.child import Objects
from fedmed.runtime.keys import read_private_key
from fedmed.runtime.kit import Kit
from fedmed.runtime.message_objects import GRPC_OPTIONS, MAX_MESSAGE_BYTES, envelope_of, root_of, tree_of

# Tells apart two clients that hold copies of one key.
CLIENT_HEADER = "fedmed-client"
# How long the link holds a call for a request before it answers that there is none.
HOLD_SECONDS = 15
# The link counts a node as offline after two of these intervals with no heartbeat.
HEARTBEAT_INTERVAL = 15

_CALL_SECONDS = 30
# Flower abandons an upload after this long with no object.
_OBJECT_SECONDS = 180


class Connection:
    """Its methods raise grpc.RpcError when the server cannot be reached or refuses."""

    def __init__(self, kit: Kit, client_id: str) -> None:
        key = read_private_key(kit.private_key_file)
        proxy = proxy_for(parse_address(kit.address))
        route = ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0)
        # A pool of its own, so that a new connection does not inherit an earlier one's back-off.
        options = [*GRPC_OPTIONS, route, ("grpc.use_local_subchannel_pool", 1)]
        tls = grpc.ssl_channel_credentials(kit.authority.encode())
        self._channel = grpc.secure_channel(f"dns:///{kit.address}", tls, options)
        signer = NodeAuthClientInterceptor(key, key.public_key())
        self._fleet = FleetStub(grpc.intercept_channel(self._channel, signer))
        self._public_key = public_key_to_bytes(key.public_key())
        version = RuntimeVersionMetadata.from_local_component("SuperNode").as_metadata()
        self._headers = (*version, (CLIENT_HEADER, client_id))
        self.node = Node()

    def join(self) -> None:
        request = ActivateNodeRequest(public_key=self._public_key, heartbeat_interval=HEARTBEAT_INTERVAL)
        self.node = Node(node_id=self._call(self._fleet.ActivateNode, request).node_id)

    def beat(self) -> None:
        request = SendNodeHeartbeatRequest(node=self.node, heartbeat_interval=HEARTBEAT_INTERVAL)
        self._call(self._fleet.SendNodeHeartbeat, request, HEARTBEAT_INTERVAL)

    def leave(self) -> None:
        self._call(self._fleet.DeactivateNode, DeactivateNodeRequest(node_id=self.node.node_id), 2)

    def close(self) -> None:
        self._channel.close()

    def receive(self) -> Objects | None:
        """The next request; None if none came in time, or it was withdrawn on the way or is too large."""
        offer = self._call(self._fleet.PullMessages, PullMessagesRequest(node=self.node), 2 * HOLD_SECONDS)
        if not offer.messages_list:
            return None
        tree, run_id = offer.message_object_trees[0], offer.messages_list[0].metadata.run_id
        objects, size = {}, 0
        for name in dict.fromkeys(part.object_id for part in iterate_object_tree(tree)):
            request = PullObjectRequest(node=self.node, run_id=run_id, object_id=name)
            objects[name] = self._call(self._fleet.PullObject, request, _OBJECT_SECONDS).object_content
            size += len(objects[name])
            if not objects[name] or size > MAX_MESSAGE_BYTES:
                return None
        receipt = ConfirmMessageReceivedRequest(
            node=self.node, run_id=run_id, message_object_id=tree.object_id
        )
        self._call(self._fleet.ConfirmMessageReceived, receipt)
        return objects

    def send(self, objects: Objects) -> bool:
        """Whether the link has the reply, or no longer wants it."""
        envelope = message_to_proto(envelope_of(objects))
        offer = PushMessagesRequest(
            node=self.node,
            messages_list=[envelope],
            message_object_trees=[tree_of(objects, root_of(objects))],
        )
        try:
            wanted = self._call(self._fleet.PushMessages, offer)
            for name in dict.fromkeys(wanted.objects_to_push):
                request = PushObjectRequest(
                    node=self.node,
                    run_id=envelope.metadata.run_id,
                    session_id=wanted.session_id,
                    object_id=name,
                    object_content=objects.get(name, b""),
                )
                if not self._call(self._fleet.PushObject, request, _OBJECT_SECONDS).stored:
                    return False
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.NOT_FOUND:
                return True
            raise
        return bool(wanted.objects_to_push)

    def _call(self, method: Any, request: Any, seconds: float = _CALL_SECONDS) -> Any:
        return method(request, timeout=seconds, metadata=self._headers)
