"""Starting and supervising Flower, and the keys that it needs."""

# Turns Flower's telemetry off before any module here imports Flower.
import fedmed.protocol  # noqa: F401
