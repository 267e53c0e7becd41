"""Aggregates in, HTML out."""
