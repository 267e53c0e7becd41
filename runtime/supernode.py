"""The SuperNode process: it keeps the connection, and passes messages to and from its parent unopened."""

import contextlib
import os
import queue
import secrets
import sys
import threading
import time
from pathlib import Path

import grpc

from fedmed.protocol.errors import FedmedError
from fedmed.runtime.causes import passing_cause, raise_if_lasting
from fedmed.runtime.child import Channel, Objects, join_parent
from fedmed.runtime.connection import HEARTBEAT_INTERVAL, Connection
from fedmed.runtime.kit import Kit, read_kit

_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 3.0


class SuperNode:
    def __init__(self, kit: Kit, parent: Channel) -> None:
        self._kit = kit
        self._parent = parent
        self._client_id = secrets.token_hex(16)
        self._replies: queue.SimpleQueue[Objects] = queue.SimpleQueue()
        self._joined: Connection | None = None

    def run(self) -> None:
        """Ends only by raising. Joining anew is what tells the server that a message may have been lost."""
        threading.Thread(target=self._listen_to_parent, daemon=True).start()
        threading.Thread(target=self._beat, daemon=True).start()
        pause = _FIRST_PAUSE_SECONDS
        while True:
            with contextlib.closing(Connection(self._kit, self._client_id)) as connection:
                try:
                    connection.join()
                    self._joined, pause = connection, _FIRST_PAUSE_SECONDS
                    self._parent.send(
                        {"status": f"Connected to {self._kit.address} as centre {self._kit.center}."}
                    )
                    while self._relay_one(connection):
                        pass
                except grpc.RpcError as error:
                    failure = (self._kit, error.code(), error.details() or "")
                    raise_if_lasting(*failure)
                    # After a break, the next attempt shows whether anything is amiss.
                    if self._joined is None:
                        self._parent.send({"status": passing_cause(*failure)})
                self._joined = None
            time.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)

    def _relay_one(self, connection: Connection) -> bool:
        """False if a reply was lost."""
        if (request := connection.receive()) is None:
            return True
        self._parent.send({"request": True}, request)
        del request
        delivered = False
        try:
            reply = self._replies.get()
            delivered = not reply or connection.send(reply)
        finally:
            self._parent.send({"delivered": delivered})
        return delivered

    def _listen_to_parent(self) -> None:
        with contextlib.suppress(EOFError):
            while True:
                self._replies.put(self._parent.receive()[1])
        # ValueError is gRPC's answer on a channel that has just been closed.
        with contextlib.suppress(grpc.RpcError, ValueError):
            if connection := self._joined:
                connection.leave()
        os._exit(0)

    def _beat(self) -> None:
        while True:
            time.sleep(HEARTBEAT_INTERVAL / 3)
            with contextlib.suppress(grpc.RpcError, ValueError):
                if connection := self._joined:
                    connection.beat()


if __name__ == "__main__":
    channel = join_parent()
    with contextlib.suppress(EOFError):
        try:
            SuperNode(read_kit(Path(sys.argv[1])), channel).run()
        except FedmedError as problem:
            channel.send({"problem": str(problem), "code": problem.code})
