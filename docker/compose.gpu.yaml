# Lets the centres train on the host's NVIDIA GPU:
#   docker compose -f compose.yaml -f docker/compose.gpu.yaml up

x-gpu: &gpu
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: 1, capabilities: [gpu]}

services:
  center-a: *gpu
  center-b: *gpu
  center-c: *gpu
  center-d: *gpu
  center-e: *gpu
