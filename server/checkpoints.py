"""The server's durable state of one training: where it came from, and its last two rounds."""

from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Literal, NamedTuple

from fedmed.protocol.arrays import Arrays
from fedmed.protocol.base import Fingerprint, Record
from fedmed.protocol.files import remove_partial_files
from fedmed.protocol.fingerprint import fingerprint
from fedmed.protocol.layout import ServerFolder
from fedmed.protocol.partitions import Partition
from fedmed.protocol.results import RoundRecord
from fedmed.protocol.stored import DamagedFile, read_checkpoint, read_record, write_checkpoint, write_record
from fedmed.protocol.upgrade import FIRST_RELEASE
from fedmed.report.wording import listing
from fedmed.server.events import Damaged, Listener
from fedmed.server.recipe import Ingredients, Recipe

# A finished training keeps the round before its last, in case that is damaged, up to this size.
SPARE_BYTES = 200_000_000


class CenterData(Record):
    """What a centre brings to a training."""

    training_digest: Fingerprint
    synthetic_images: bool


class Origin(Record):
    """`data` lacks any centre that has not been checked yet, which may still join."""

    format: Literal[1, 2] = 2
    fingerprint: Fingerprint
    # All that fedmed 0.1 recorded of the recipe. A training that it began has neither of the next two.
    settings: Fingerprint
    ingredients: Ingredients | None = None
    partition: Partition | None = None
    data: dict[str, CenterData]


class History(Record):
    format: Literal[1, 2] = 2
    rounds: tuple[RoundRecord, ...] = ()
    # Each centre's digest of its checkpoint after its last accepted round.
    state_digests: dict[str, Fingerprint | None] = {}
    # Of fedmed, at the server and the centres. Format 1 did not say.
    versions: tuple[str, ...] = (FIRST_RELEASE,)


class _Stored(NamedTuple):
    study: str
    origin: Origin
    changes: list[str] | None


class Checkpoints:
    def __init__(
        self,
        server: ServerFolder,
        recipe: Recipe,
        data: Mapping[str, CenterData],
        emit: Listener,
        declined: Set[str] = frozenset(),
    ) -> None:
        """Take up the stored training of this recipe whose data agree, or begin one.

        Another study's is used where it lies, if it is finished and no centre of it has `declined`.
        """
        self._emit, own = emit, recipe.study.name
        compared = [
            _Stored(study, origin, _changes(origin, recipe, data, declined if study != own else frozenset()))
            for study, origin in self._origins(server, recipe)
        ]
        name = fingerprint(recipe.ingredients, recipe.partition, data)
        new = Origin(
            fingerprint=name,
            settings=fingerprint(recipe.ingredients),
            ingredients=recipe.ingredients,
            partition=recipe.partition,
            data={},
        )
        study, self.origin, _ = next((one for one in compared if one.changes == []), _Stored(own, new, []))
        self.trained_in = None if study == own else study
        self.fingerprint = self.origin.fingerprint
        self.folder = server.work(study) / f"{recipe.method}-{self.fingerprint}"
        self.admit(data)
        # Why no stored round can be used, if none can.
        self.reason = None if self._files() else _reason(compared, own)

    def admit(self, data: Mapping[str, CenterData]) -> None:
        """Record the centres that are new to this training. The others are held to what they brought."""
        self.origin = self.origin.model_copy(update={"format": 2, "data": {**data, **self.origin.data}})
        write_record(self.folder / "origin.json", self.origin)

    def save(self, history: History, state: Arrays) -> None:
        write_checkpoint(self.folder / f"round-{len(history.rounds):05}.safetensors", history, state)
        for older in self._files()[:-2]:
            older.unlink()
        remove_partial_files(self.folder)

    def drop_large_spare(self) -> None:
        """For a finished training. Some methods' checkpoints hold a network for each centre."""
        for older in self._files()[:-1]:
            if older.stat().st_size > SPARE_BYTES:
                older.unlink()

    def latest(self) -> tuple[History, Arrays] | None:
        for path in reversed(self._files()):
            try:
                return read_checkpoint(History, path)
            except DamagedFile as error:
                self._emit(Damaged(text=f"{error} Going back to the round before it."))
                path.rename(path.with_suffix(".damaged"))
        return None

    def drop_latest(self) -> bool:
        """Go back one round, if the round before is still there."""
        files = self._files()
        possible = len(files) == 2 or [path.stem for path in files] == ["round-00001"]
        if possible:
            files[-1].unlink()
        return possible

    def _files(self) -> list[Path]:
        return _round_files(self.folder)

    def _origins(self, server: ServerFolder, recipe: Recipe) -> Iterator[tuple[str, Origin]]:
        """Yield this study's trainings of the method that have a round, then other studies' finished ones."""
        own, last_round = recipe.study.name, f"round-{recipe.settings.rounds:05}.safetensors"
        for path in server.in_any_study(own, f"{recipe.method}-{'?' * 16}/origin.json"):
            if (study := server.study_of(path)) != own and not path.with_name(last_round).exists():
                continue
            try:
                origin = read_record(Origin, path)
            except DamagedFile as error:
                self._emit(Damaged(text=f"{error} It is set aside."))
                path.rename(path.with_suffix(".damaged"))
            else:
                if _round_files(path.parent):
                    yield study, origin


def _round_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("round-*.safetensors"))


def _changes(
    origin: Origin, recipe: Recipe, data: Mapping[str, CenterData], declined: Set[str]
) -> list[str] | None:
    """Return what differs from a stored training; None if the two cannot be compared."""
    if origin.ingredients is not None and origin.partition == recipe.partition:
        changes = recipe.changes_since(origin.ingredients)
    elif origin.ingredients is None and origin.settings == recipe.first_release_fingerprint:
        changes = []
    else:
        return None
    for center, brought in origin.data.items():
        now = data.get(center, brought)
        if center in declined:
            changes.append(f"whether centre {center} takes part")
        if now.training_digest != brought.training_digest:
            changes.append(f"centre {center}'s training patients")
        if now.synthetic_images != brought.synthetic_images:
            changes.append(f"whether centre {center} releases synthetic images")
    return changes


def _reason(compared: list[_Stored], own: str) -> str:
    """Name what differs from the nearest training of this study, or else of another."""
    differing = [
        (one.study != own, len(one.changes), one.study, one.changes) for one in compared if one.changes
    ]
    if differing:
        is_another, _, study, changes = min(differing, key=lambda one: one[:2])
        return f"{listing(changes)} changed" + (f" after study {study}" if is_another else "")
    if any(one.study == own and one.origin.ingredients is None for one in compared):
        return f"the training that fedmed {FIRST_RELEASE} stored had other settings"
    return "no earlier round of it is stored"
