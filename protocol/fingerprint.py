"""Fingerprints of finished work, and the seeds from which every random choice derives."""

import hashlib
import json

from pydantic_core import to_jsonable_python


def fingerprint(*parts: object) -> str:
    """Sixteen hex digits that depend on JSON-like values and pydantic models, and not on key order."""
    text = json.dumps(to_jsonable_python(parts), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def derive_seed(*parts: str | int) -> int:
    """A 32-bit seed for, say, (seed, centre, method, round), the same in every process."""
    return int(fingerprint(*parts)[:8], 16)
