"""Starting and supervising Flower, and the keys that it needs."""

import os

# Flower reads these on import, and calls out to its makers unless told not to.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
