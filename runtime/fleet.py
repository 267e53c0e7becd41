"""Flower's Fleet API, the only thing that the server's port offers, with our stricter rules."""

import time
from typing import Any

import grpc
from flwr.common.constant import PUBLIC_KEY_HEADER
from flwr.proto.fleet_pb2 import (
    ActivateNodeRequest,
    ActivateNodeResponse,
    DeactivateNodeRequest,
    DeactivateNodeResponse,
    PullMessagesRequest,
    PullMessagesResponse,
    PushMessagesRequest,
    PushMessagesResponse,
)
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest, SendNodeHeartbeatResponse
from flwr.proto.message_pb2 import PushObjectRequest, PushObjectResponse
from flwr.server.superlink.fleet.grpc_rere.fleet_servicer import FleetServicer
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree

from fedmed.runtime.connection import CLIENT_HEADER, HOLD_SECONDS
from fedmed.runtime.link_state import LinkState
from fedmed.runtime.message_objects import MAX_MESSAGE_BYTES, MAX_OBJECTS


class Fleet(FleetServicer):
    """Flower's interceptor has already tied each call's `node` to the key that signed the call."""

    def __init__(self, link: LinkState) -> None:
        super().__init__(link.factory, link.factory.objectstore_factory, enable_supernode_auth=True)
        self._link = link
        self._client_of_node: dict[int, str | None] = {}
        self._answering: dict[int, str] = {}
        self._closing = False

    def close(self) -> None:
        with self._link.changed:
            self._closing = True
            self._link.changed.notify_all()

    def ActivateNode(
        self, request: ActivateNodeRequest, context: grpc.ServicerContext
    ) -> ActivateNodeResponse:
        """Let the holder of a key in at once, in place of an earlier client that may have been killed."""
        with self._link.changed:
            self._link.admit_roster()
            node_id = self._link.flower.get_node_id_by_public_key(request.public_key)
            if node_id is None or request.public_key != _header(context, PUBLIC_KEY_HEADER):
                context.abort(grpc.StatusCode.PERMISSION_DENIED, "The key is not on the roster")
            assert node_id is not None
            self._link.flower.deactivate_node(node_id)
            self._client_of_node[node_id] = _header(context, CLIENT_HEADER)
            self._link.changed.notify_all()
            return super().ActivateNode(request, context)

    def DeactivateNode(
        self, request: DeactivateNodeRequest, context: grpc.ServicerContext
    ) -> DeactivateNodeResponse:
        with self._link.changed:
            self._check_client(request.node_id, context)
            return super().DeactivateNode(request, context)

    def SendNodeHeartbeat(
        self, request: SendNodeHeartbeatRequest, context: grpc.ServicerContext
    ) -> SendNodeHeartbeatResponse:
        self._check_client(request.node.node_id, context)
        return super().SendNodeHeartbeat(request, context)

    def PullMessages(
        self, request: PullMessagesRequest, context: grpc.ServicerContext
    ) -> PullMessagesResponse:
        """Hold the call until there is a request, so that nodes get it at once and need not poll."""
        until = time.monotonic() + HOLD_SECONDS
        node_id = request.node.node_id
        with self._link.changed:
            since = self._link.online_since().get(node_id)
            while not self._closing:
                self._check_client(node_id, context)
                # A call left over from a broken connection must not take a request meant for the new one.
                if self._link.online_since().get(node_id) != since or not context.is_active():
                    break
                response = super().PullMessages(request, context)
                if response.messages_list or not self._link.changed.wait(until - time.monotonic()):
                    return response
        return PullMessagesResponse()

    def PushMessages(
        self, request: PushMessagesRequest, context: grpc.ServicerContext
    ) -> PushMessagesResponse:
        """Take one reply to a waiting request, and only from the node that was asked."""
        node_id, claim = request.node.node_id, request.messages_list[0].metadata
        parts = tuple(part.object_id for part in iterate_object_tree(request.message_object_trees[0]))
        with self._link.changed:
            self._check_client(node_id, context)
            exchange = self._link.exchanges.get(claim.reply_to_message_id)
            if exchange is None or exchange.node_id != node_id or exchange.reply_parts:
                context.abort(grpc.StatusCode.NOT_FOUND, "No such request waits for this node")
            assert exchange is not None
            if len(parts) > MAX_OBJECTS:
                exchange.oversized = True
                context.abort(grpc.StatusCode.NOT_FOUND, "The reply is too large")
            response = super().PushMessages(request, context)
            exchange.reply_parts = parts
            self._answering[node_id] = claim.reply_to_message_id
            return response

    def PushObject(self, request: PushObjectRequest, context: grpc.ServicerContext) -> PushObjectResponse:
        with self._link.changed:
            exchange = self._link.exchanges.get(self._answering.get(request.node.node_id, ""))
            if exchange:
                exchange.reply_bytes += len(request.object_content)
                exchange.oversized = exchange.reply_bytes > MAX_MESSAGE_BYTES
            if exchange is None or exchange.oversized:
                context.abort(grpc.StatusCode.NOT_FOUND, "The reply is late or too large")
        return super().PushObject(request, context)

    def _check_client(self, node_id: int, context: grpc.ServicerContext) -> None:
        if self._client_of_node.get(node_id) != _header(context, CLIENT_HEADER):
            context.abort(grpc.StatusCode.ALREADY_EXISTS, "Another client has joined with this key")


def _header(context: grpc.ServicerContext, name: str) -> Any:
    return dict(context.invocation_metadata()).get(name)
