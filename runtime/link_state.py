"""The SuperLink's memory: Flower's in-memory state, with one endless run and the roster's nodes."""

import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID
from flwr.server.superlink.linkstate import InMemoryLinkState, LinkStateFactory
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID, NodeStatus, TaskType
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.superlink.federation import NoOpFederationManager

from fedmed.runtime.child import Objects
from fedmed.runtime.keys import parse_public_key
from fedmed.runtime.message_objects import envelope_of, root_of, tree_of
from fedmed.runtime.roster import read_roster


@dataclass
class Exchange:
    """A request that has been neither collected nor forgotten."""

    node_id: int
    reply_parts: tuple[str, ...] = ()  # the names of its objects, root last
    reply_bytes: int = 0
    oversized: bool = False


class LinkState:
    def __init__(self, server_dir: Path) -> None:
        self._server_dir = server_dir
        self.factory = LinkStateFactory(FLWR_IN_MEMORY_DB_NAME, NoOpFederationManager(), ObjectStoreFactory())
        self.flower = cast(InMemoryLinkState, self.factory.state())
        self._store = self.flower.object_store
        # Guards all of the below, and wakes the nodes that wait for a request.
        self.changed = threading.Condition()
        self.exchanges: dict[str, Exchange] = {}
        self._node_of_key: dict[str, int] = {}
        self.run_id = self._start_run()

    def admit_roster(self) -> dict[str, int]:
        """Make the registered nodes those of the roster as it is now, and return each centre's."""
        with self.changed:
            centers = read_roster(self._server_dir).centers
            for key in self._node_of_key.keys() - centers.values():
                self.flower.delete_node(NOOP_FLWR_AID, self._node_of_key.pop(key))
                self.changed.notify_all()
            for key in centers.values() - self._node_of_key.keys():
                pem = public_key_to_bytes(parse_public_key(key))
                # Flower would refuse a key that it has once unregistered, as after a restored backup.
                self.flower.node_public_key_to_node_id.pop(pem, None)
                self._node_of_key[key] = self.flower.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, pem, 0)
            return {center: self._node_of_key[key] for center, key in centers.items()}

    def online_since(self) -> dict[int, str]:
        nodes = self.flower.get_node_info(statuses=[NodeStatus.ONLINE])
        return {node.node_id: node.last_activated_at for node in nodes}

    def post(self, objects: Objects) -> None:
        request, request_id = envelope_of(objects), root_of(objects)
        with self.changed:
            for name in self._store.preregister(self.run_id, tree_of(objects, request_id)):
                self._store.put(name, objects[name])
            self.flower.store_message_ins(request)
            self.exchanges[request_id] = Exchange(request.metadata.dst_node_id)
            self.changed.notify_all()

    def whole_reply(self, request_id: str) -> Objects | None:
        """The reply to a request, once all its objects have arrived."""
        with self.changed:
            objects = {name: self._store.get(name) or b"" for name in self.exchanges[request_id].reply_parts}
            return objects if objects and all(objects.values()) else None

    def forget(self, request_id: str) -> None:
        with self.changed:
            if exchange := self.exchanges.pop(request_id, None):
                self.flower.delete_messages({request_id})
                # The store keeps any object that another message still refers to.
                for name in (request_id, *reversed(exchange.reply_parts)):
                    self._store.delete(name)

    def _start_run(self) -> int:
        # The run has no app bundle, so there is no code for any node to fetch.
        run_id = self.flower.create_run(
            None, None, None, {}, NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP
        )
        task_id = cast(int, self.flower.run_ids[run_id].run.primary_task_id)
        self.flower.claim_task(task_id)
        self.flower.activate_task(task_id)
        # The link ends with its parent, so the run needs no heartbeat, and survives a suspended machine.
        self.flower.task_token_store[task_id].active_until = datetime.max.replace(tzinfo=UTC)
        return run_id
