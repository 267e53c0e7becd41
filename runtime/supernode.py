"""The SuperNode process: it keeps the connection, and passes messages to and from its parent."""

import contextlib
import os
import queue
import secrets
import sys
import threading
import time
import traceback
from pathlib import Path

import grpc

from fedmed.protocol.errors import FedmedError
from fedmed.runtime.causes import passing_cause, raise_if_lasting
from fedmed.runtime.channel import Channel, Objects, Parts
from fedmed.runtime.child import join_parent
from fedmed.runtime.connection import HEARTBEAT_INTERVAL, Connection
from fedmed.runtime.kit import Kit, read_kit
from fedmed.runtime.message_objects import gather
from fedmed.runtime.transfers import Download, Pace, Upload

_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 3.0


class SuperNode:
    """Takes one request at a time. What it holds of a request or a reply outlasts any broken connection."""

    def __init__(self, kit: Kit, parent: Channel) -> None:
        self._kit = kit
        self._parent = parent
        self._client_id = secrets.token_hex(16)
        self._replies: queue.SimpleQueue[Objects] = queue.SimpleQueue()
        self._joined: Connection | None = None
        self._pace = Pace()
        self._transfer: Download | Upload | None = None
        # While a request is being answered, the node that it was sent to. A restarted server gives another.
        self._asked_as: int | None = None

    def run(self) -> None:
        """Connect, and connect again after every break. Ends only by raising."""
        threading.Thread(target=self._listen_to_parent, daemon=True).start()
        pause = _FIRST_PAUSE_SECONDS
        while True:
            start = time.monotonic()
            with contextlib.closing(Connection(self._kit, self._client_id, self._pace)) as connection:
                try:
                    connection.join()
                    self._joined = connection
                    status = f"Connected to {self._kit.address} as centre {self._kit.center}."
                    self._parent.send({"status": status, "connected": True})
                    while True:
                        self._advance(connection)
                except grpc.RpcError as error:
                    self._after_failure(error)
            if time.monotonic() - start > pause:
                pause = _FIRST_PAUSE_SECONDS
            time.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)

    def _advance(self, connection: Connection) -> None:
        if isinstance(self._transfer, Download):
            if request := connection.download(self._transfer):
                self._parent.send({"request": True}, _gathered(request))
                self._asked_as = connection.node.node_id
            self._transfer = None
        elif isinstance(self._transfer, Upload):
            if not connection.upload(self._transfer) and not self._transfer.sent:
                self._parent.send({"notice": "The server no longer waits for this reply."})
            self._finish_request(connection)
        elif self._asked_as is None:
            self._transfer = connection.next_request()
        else:
            self._wait_for_reply(connection)

    def _wait_for_reply(self, connection: Connection) -> None:
        try:
            reply = self._replies.get(timeout=HEARTBEAT_INTERVAL / 3)
        except queue.Empty:
            connection.beat()
            return
        if reply:
            self._transfer = Upload(reply)
        else:
            self._finish_request(connection)

    def _finish_request(self, connection: Connection) -> None:
        if self._asked_as == connection.node.node_id:
            self._parent.send({"delivered": True})
        self._transfer = self._asked_as = None

    def _after_failure(self, error: grpc.RpcError) -> None:
        failure = (self._kit, error.code(), error.details() or "")
        raise_if_lasting(*failure)
        joined, self._joined = self._joined, None
        # After a break between transfers, the next attempt shows whether anything is amiss.
        if not joined:
            self._parent.send({"status": f"{passing_cause(*failure)} Still trying.", "connected": False})
        elif self._transfer:
            self._pace.shrink()
            self._parent.send({"notice": _describe_break(self._transfer)})

    def _listen_to_parent(self) -> None:
        try:
            while True:
                self._replies.put(self._parent.receive()[1])
        except EOFError:
            pass
        except Exception:
            # Such as a lack of memory. If only this thread ended, the parent would wait for ever.
            traceback.print_exc()
        # ValueError is gRPC's answer on a channel that has just been closed.
        with contextlib.suppress(grpc.RpcError, ValueError):
            if connection := self._joined:
                connection.leave()
        os._exit(0)


def _gathered(request: Objects) -> Parts:
    """Malformed objects go as none at all, which the parent reports."""
    try:
        return gather(request)
    except Exception:
        traceback.print_exc()
        return {}


def _describe_break(transfer: Download | Upload) -> str:
    done = f"{transfer.done_bytes / 1e6:.1f}"
    if isinstance(transfer, Download):
        return f"The connection broke after {done} MB of a request. The download will resume."
    total = f"{transfer.total_bytes / 1e6:.1f}"
    return f"The connection broke after {done} of {total} MB of the reply. The upload will resume."


if __name__ == "__main__":
    channel = join_parent()
    with contextlib.suppress(EOFError):
        try:
            SuperNode(read_kit(Path(sys.argv[1])), channel).run()
        except FedmedError as problem:
            channel.send({"problem": str(problem), "code": problem.code})
