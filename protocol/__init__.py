"""What the server and the centres agree on: settings, payloads and stored formats."""
