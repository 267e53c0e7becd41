"""What the server and the centres agree on: settings, payloads and stored formats."""

import os

# Flower reads these on import, and calls out to its makers unless told not to.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
