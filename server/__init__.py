"""The study's course: rounds, quorum, checkpoints and the event log."""
