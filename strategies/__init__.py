"""One folder per method: its settings, local training and aggregation."""
