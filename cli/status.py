"""`fedmed status`: the server's status file, in words."""

from datetime import UTC, datetime

from fedmed.protocol.errors import FedmedError
from fedmed.protocol.layout import ServerFolder
from fedmed.protocol.status import Status, spoken_duration
from fedmed.protocol.stored import read_record

# A running server writes its status every few seconds.
STALE_SECONDS = 30


def read_status(server: ServerFolder) -> Status:
    if not server.status_file.exists():
        raise FedmedError(f"No server has run in {server.root.resolve()}. Name its folder with --dir.")
    status = read_record(Status, server.status_file)
    silent = (datetime.now(UTC) - status.updated).total_seconds() > STALE_SECONDS
    return status.model_copy(update={"state": "stopped"}) if status.state == "running" and silent else status


def describe(status: Status) -> list[str]:
    when = f"{status.updated.astimezone():%Y-%m-%d %H:%M}"
    stage = status.stage + (f", round {status.round} of {status.rounds}" if status.round else "")
    if status.state == "finished":
        return [f"Study {status.study} finished at {when}."]
    if status.state == "stopped":
        return [f"Study {status.study} stopped at {when} ({stage}). Start the server again to resume it."]
    lines = [f"Study {status.study} is running. {stage}."]
    if status.seconds_left:
        lines.append(f"About {spoken_duration(status.seconds_left)} of training left.")
    for center, connected in status.connected.items():
        doing = "connected, at work" if center in status.awaited else "connected"
        lines.append(f"  {center}: {doing if connected else 'not connected'}")
    return [*lines, f"Metrics: {status.metrics_url}"]
