"""A centre's rounds, each with a checkpoint, always from the last round that the server took."""

import math
import time
from pathlib import Path
from typing import Any, Literal

from fedmed.client.state import CenterState
from fedmed.protocol.arrays import Arrays, all_finite, group, nest, with_precision
from fedmed.protocol.base import Record
from fedmed.protocol.errors import ErrorCode, FedmedError
from fedmed.protocol.files import remove_partial_files
from fedmed.protocol.replies import Released, Trained
from fedmed.protocol.requests import RunKey, Synthesize, Train
from fedmed.protocol.stored import read_checkpoint, stored_checksum, write_checkpoint
from fedmed.protocol.sums import OutOfRange
from fedmed.strategies.averaging import for_wire
from fedmed.strategies.int8.center import CenterEnd
from fedmed.strategies.registry import find_method
from fedmed.strategies.run import Update
from fedmed.strategies.trainer import Trainer

# The group of a checkpoint that holds what `wire_precision = "int8"` keeps from round to round.
_WIRE = "#wire"


class CenterCheckpoint(Record):
    format: Literal[1] = 1


def take_trainer(state: CenterState, key: RunKey) -> Trainer[Any]:
    """Return the trainer as it stood after the last accepted round. It leaves the cache, as it may change."""
    run, folder = state.run(key), state.training_folder(key)
    if state.is_outside(key.partition):
        raise FedmedError("A centre that is external or left out never trains.", ErrorCode.BAD_REQUEST)
    last_round = max(key.accepted, default=0)
    trainer = state.trainers.get((key.fingerprint, last_round, key.state_digest))
    state.trainers.clear()
    if trainer is None:
        samples = state.patients.samples.subset(state.patients.trains_network(key.partition))
        trainer = find_method(key.method).new_trainer(
            run, state.center, samples, state.device, folder / "cache"
        )
        if last_round and trainer.keeps_state:
            stored = _last_state(state, key)
            trainer.restore({name: one for name, one in stored.items() if not name.startswith(_WIRE)})
    return trainer


def train(state: CenterState, request: Train, arrays: Arrays) -> tuple[Trained, Arrays]:
    """Train one round from the download in `arrays`, store the centre's state, and return its upload."""
    key, started, download = request.run, time.monotonic(), with_precision(arrays, "float32")
    trainer = take_trainer(state, key)
    end = CenterEnd(group(_WIRE, _last_state(state, key))) if trainer.settings.sends_int8 else None
    if end:
        download = end.receive(download)
    update, upload, state_digest = trainer.train(request.round, download), {}, None
    if not (fault := _fault_of(update)):
        try:
            share = request.share
            upload = end.send(update.arrays, share) if end else for_wire(trainer.run, update, download, share)
        except OutOfRange:
            fault = "range"
    if trainer.keeps_state or end:
        own = trainer.final_state() if request.round == trainer.settings.rounds else trainer.state()
        state_digest = _write_state(state, request, own | nest(_WIRE, end.state() if end else {}))
    state.trainers[key.fingerprint, request.round, state_digest] = trainer
    state.notify(
        f"{trainer.settings.title} round {request.round}/{trainer.settings.rounds}: "
        f"loss {update.metrics['loss']:.3f} in {time.monotonic() - started:.1f} s."
    )
    if fault:
        state.notify(
            "Training has diverged, so this round sends no weights. The study needs a lower learning_rate."
        )
    shown = state.releasable(len(trainer.samples)) is not None
    metrics = {name: value for name, value in update.metrics.items() if shown and math.isfinite(value)}
    return Trained(samples=update.samples, metrics=metrics, fault=fault, state_digest=state_digest), upload


def _fault_of(update: Update) -> Literal["loss", "weights", "range"] | None:
    if not math.isfinite(update.metrics["loss"]):
        return "loss"
    return None if all_finite(update.arrays) else "weights"


def still_holds(state: CenterState, request: Train, reply: Trained) -> bool:
    """Say whether the checkpoint that a stored reply names is still there, for the next round."""
    try:
        if reply.state_digest:
            path = _checkpoint(state.training_folder(request.run), request.round)
            _read_state(state, path, reply.state_digest)
    except FedmedError:
        return False
    return True


def drop_old_checkpoints(state: CenterState, key: RunKey) -> None:
    """For a finished training. The server can go back one round, and no further."""
    folder = state.training_folder(key)
    for round_number in range(1, min(key.accepted, default=0)):
        _checkpoint(folder, round_number).unlink(missing_ok=True)


def synthesize(state: CenterState, request: Synthesize, arrays: Arrays) -> tuple[Released, Arrays]:
    trainer = take_trainer(state, request.run)
    learned = state.patients.trains_network(request.run.partition) & state.patients.has_class
    if not state.releasable(int(learned.sum())):
        raise FedmedError(
            "There are too few training patients to release synthetic images.", ErrorCode.POLICY
        )
    state.notify("Making synthetic images.")
    made = trainer.synthetic_images()
    state.notify(
        f"Releasing {len(made.labels)} synthetic images; the screen for copies dropped {made.dropped}."
    )
    return Released(dropped=made.dropped), {"images": made.images, "labels": made.labels}


def _write_state(state: CenterState, request: Train, arrays: Arrays) -> str:
    folder = state.training_folder(request.run)
    written = _checkpoint(folder, request.round)
    write_checkpoint(written, CenterCheckpoint(), arrays)
    needed = {written, *(_checkpoint(folder, round_number) for round_number in request.run.accepted)}
    for path in set(folder.glob("round-*.safetensors")) - needed:
        path.unlink()
    remove_partial_files(folder)
    return state.patients.keyed_digest(stored_checksum(written))


def _last_state(state: CenterState, key: RunKey) -> Arrays:
    """Return the checkpoint of the last accepted round, or nothing if there was no such round."""
    if not key.accepted:
        return {}
    return _read_state(state, _checkpoint(state.training_folder(key), max(key.accepted)), key.state_digest)


def _read_state(state: CenterState, path: Path, expected: str | None) -> Arrays:
    try:
        _, arrays = read_checkpoint(CenterCheckpoint, path)
    except FedmedError as error:
        raise FedmedError(str(error), ErrorCode.CHECKPOINT_LOST) from error
    if expected not in (None, state.patients.keyed_digest(stored_checksum(path))):
        raise FedmedError(f"{path} is from another run of this round.", ErrorCode.CHECKPOINT_LOST)
    return arrays


def _checkpoint(folder: Path, round_number: int) -> Path:
    return folder / f"round-{round_number:05}.safetensors"
