"""The parts of the report, each made from the stored results."""
