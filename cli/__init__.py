"""The three commands, and the launcher behind demo and simulate."""
