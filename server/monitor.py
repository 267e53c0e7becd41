"""The server's state for those who watch it: status.json, and Prometheus metrics on loopback."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, start_http_server

from fedmed.protocol.errors import FedmedError
from fedmed.protocol.results import RoundRecord
from fedmed.protocol.status import Status
from fedmed.protocol.stored import write_record

HEARTBEAT_SECONDS = 2


class Monitor:
    def __init__(self, study_name: str) -> None:
        self.status = Status(study=study_name, updated=datetime.now(UTC))
        self.registry = registry = CollectorRegistry()
        self._connected = Gauge("fedmed_center_connected", "1 while connected", ["center"], registry=registry)
        self._round = Gauge("fedmed_round", "Last finished round", ["method"], registry=registry)
        self._seconds = Gauge(
            "fedmed_round_seconds", "Length of the last round", ["method"], registry=registry
        )
        self._loss = Gauge("fedmed_loss", "Training loss", ["method", "center"], registry=registry)
        self._absences = Counter("fedmed_absences", "Rounds missed", ["center"], registry=registry)
        self._bytes = Counter("fedmed_bytes", "Weights moved in rounds", ["direction"], registry=registry)
        left = Gauge("fedmed_seconds_left", "Estimated training time left", registry=registry)
        left.set_function(
            lambda: float("nan") if self.status.seconds_left is None else self.status.seconds_left
        )

    def update(self, **changes: object) -> None:
        self.status = self.status.model_copy(update=changes)

    def connected(self, centers: dict[str, bool]) -> None:
        self.update(connected=centers)
        for center, online in centers.items():
            self._connected.labels(center).set(online)

    def round_finished(self, method: str, record: RoundRecord) -> None:
        self._round.labels(method).set(record.round)
        self._seconds.labels(method).set(record.seconds)
        self._bytes.labels("down").inc(record.bytes_down)
        self._bytes.labels("up").inc(record.bytes_up)
        for center, metrics in record.metrics.items():
            self._loss.labels(method, center).set(metrics.get("loss", float("nan")))
        for center in record.absent:
            self._absences.labels(center).inc()

    @contextmanager
    def published(self, status_file: Path, metrics_port: int) -> Iterator[None]:
        try:
            http, _ = start_http_server(metrics_port, "127.0.0.1", self.registry)
        except OSError as error:
            raise FedmedError(
                f"Cannot serve metrics on port {metrics_port}: {error.strerror}. Change --metrics-port."
            ) from error
        self.update(metrics_url=f"http://127.0.0.1:{http.server_port}/metrics")
        stop = threading.Event()
        heartbeat = threading.Thread(target=self._keep_writing, args=(status_file, stop), daemon=True)
        heartbeat.start()
        state = "stopped"
        try:
            yield
            state = "finished"
        finally:
            stop.set()
            heartbeat.join()
            http.shutdown()
            http.server_close()
            self.update(state=state)
            self._write(status_file)

    def _keep_writing(self, status_file: Path, stop: threading.Event) -> None:
        self._write(status_file)
        while not stop.wait(HEARTBEAT_SECONDS):
            self._write(status_file)

    def _write(self, status_file: Path) -> None:
        # A full disk is reported by the study's own next write.
        with suppress(FedmedError):
            write_record(status_file, self.status.model_copy(update={"updated": datetime.now(UTC)}))
