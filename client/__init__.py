"""The hospital: message handlers, site state and the outbound gate."""

# Turns Flower's telemetry off before any module here imports Flower.
import fedmed.protocol  # noqa: F401
