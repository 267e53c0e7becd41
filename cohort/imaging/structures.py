"""What every kind of mask shares: choosing one of its structures, and the messages about it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from fedmed.cohort.imaging.files import refusal
from fedmed.cohort.imaging.grid import Region, Scan
from fedmed.protocol.errors import FedmedError

MOST_LISTED = 30


class Structure(Protocol):
    """One structure of a mask file, in the patient's space."""

    @property
    def series_uids(self) -> frozenset[str]:
        """The DICOM series that it was drawn on, if it says."""

    @property
    def frame_of_reference(self) -> str: ...

    def place(self, scan: Scan) -> Region: ...


def choose_structure(path: Path, names: Mapping[int, str], wanted: str | None) -> int:
    """The number of the structure that `wanted` gives by name or number, or of the only one."""
    if not names:
        raise empty_mask(path)
    listed = [f"{number} ({name})" if name else str(number) for number, name in sorted(names.items())]
    choices = ", ".join(listed[:MOST_LISTED]) + (", ..." if len(listed) > MOST_LISTED else "")
    if wanted is None:
        if len(names) > 1:
            raise refusal(path, f"holds {len(names)} structures or labels: {choices}. Name one in `roi`.")
        return next(iter(names))
    wanted = wanted.strip()
    matches = (
        [number for number, name in names.items() if name.strip() == wanted]
        or [number for number, name in names.items() if name.strip().casefold() == wanted.casefold()]
        or [number for number in names if wanted in (str(number), f"{number}.0")]
    )
    if len(matches) > 1:
        raise refusal(path, f"has several structures named '{wanted}': {choices}. Put a number in `roi`.")
    if not matches:
        raise refusal(path, f"has no structure or label '{wanted}'. Set `roi` to one of: {choices}.")
    return matches[0]


def empty_mask(path: Path) -> FedmedError:
    return refusal(path, "the mask is empty. Draw the lesion and export the mask again.")


def missed_image(path: Path, scan: Scan) -> FedmedError:
    return refusal(
        path,
        f"the mask lies outside the image {scan.path}, or between its slices. "
        "Check that it was drawn on this scan and saved with its position.",
    )


def outside_notices(share: float) -> tuple[str, ...]:
    if share == 0:
        return ()
    return (f"About {max(share, 0.01):.0%} of the mask lies outside the image and was left out.",)
