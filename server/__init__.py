"""The study's course: rounds, quorum, checkpoints and the event log."""

# Turns Flower's telemetry off before any module here imports Flower.
import fedmed.protocol  # noqa: F401
