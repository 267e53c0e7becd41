"""How time and memory grow with rounds, slices and centres, on random images."""

import argparse
import json
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, redirect_stdout, suppress
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
import SimpleITK as sitk

from fedmed.cli.simulation import simulate
from fedmed.protocol.files import write_csv

STUDY = """
name = "scale"
methods = ["{method}"]
rounds = {rounds}
[image]
size = {size}
window = [-1000, 400]
[analysis]
cross_center_methods = []
"""
# A whole epoch of 30,000 slices at 224 px takes a CPU hours. Its further batches repeat these.
BATCHES_FOR_MEMORY = 4


def write_study(folder: Path, centers: int, patients: int, slices: int, **study: Any) -> tuple[Path, Path]:
    rng, rows = np.random.default_rng(0), []
    for number in range(centers * patients):
        voxels = rng.normal(-300, 200, (slices, 32, 32)).astype(np.int16)
        sitk.WriteImage(sitk.GetImageFromArray(voxels), folder / f"{number}.nii")
        rows.append(
            (number, f"C{number // patients:02}", number % 2, f"{number}.nii", 0, 0, 31, 31, 0, slices - 1)
        )
    header = ("patient_id", "center", "label", "image", "x0", "y0", "x1", "y1", "z0", "z1")
    write_csv(folder / "patients.csv", header, rows)
    (folder / "study.toml").write_text(STUDY.format(**study))
    return folder / "patients.csv", folder / "study.toml"


def watch_simulation(folder: Path, centers: int, rounds: int) -> dict[str, Any]:
    """Run the real processes, and note the highest memory of the server and of a client in each round."""
    table, study = write_study(folder, centers, 30, 1, method="fedavg", rounds=rounds, size=32)
    command = [Path(sys.executable).with_name("fedmed"), "simulate", table, "--study", study, "--out", folder]
    started, simulation = time.monotonic(), psutil.Popen(command, stdout=subprocess.DEVNULL)
    peaks: dict[str, dict[int, int]] = {"fedmed-server": {}, "--center=C00": {}}
    all_together = 0
    while simulation.poll() is None:
        time.sleep(0.25)
        with suppress(psutil.Error, FileNotFoundError, json.JSONDecodeError):
            under_way = len(_round_events(folder)) + 1
            all_together = max(all_together, _family_megabytes(simulation))
            for process in simulation.children(recursive=True):
                for mark, peak in peaks.items():
                    if mark in " ".join(process.cmdline()):
                        peak[under_way] = max(peak.get(under_way, 0), _family_megabytes(process))
    if simulation.returncode:
        sys.exit("The simulation failed.")
    if unseen := [mark for mark, peak in peaks.items() if not peak]:
        sys.exit(f"No process had {unseen[0]!r} in its command, so its memory is not known.")
    events = _round_events(folder)
    server, client = (
        [
            max(peak.get(r, 0) for r in range(first, min(first + 10, rounds + 1)))
            for first in range(1, rounds + 1, 10)
        ]
        for peak in peaks.values()
    )
    return {
        "study_seconds": time.monotonic() - started,
        "round_seconds": median(event["seconds"] for event in events),
        "megabytes_per_round": (events[-1]["bytes_down"] + events[-1]["bytes_up"]) / 1e6,
        "server_megabytes_by_ten_rounds": server,
        "client_megabytes_by_ten_rounds": client,
        "all_processes_megabytes": all_together,
    }


def client_round(folder: Path, method: str, slices: int, size: int, batches: int | None) -> dict[str, float]:
    """Return the seconds of a second round or, with few `batches`, the whole study's peak memory.

    The study has one centre, which shares a process with the server.
    """
    folder.mkdir()
    table, study_file = write_study(folder, 1, slices // 30, 30, method=method, rounds=2, size=size)
    with redirect_stdout(sys.stderr):
        simulate(table, study_file, folder, {}, set_up_only=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run_study, folder, batches).result()


def _run_study(folder: Path, batches: int | None) -> dict[str, float]:
    # Imported here, so that the watching process stays small.
    from one_process import run_quietly

    from fedmed.client.memory import return_large_blocks
    from fedmed.models.network import Network
    from fedmed.server.events import Event, StageStarted
    from fedmed.strategies.batches import Slices
    from fedmed.strategies.study_file import read_study

    return_large_blocks()
    study, epoch, forward = read_study(folder / "study.toml"), Slices.epoch, Network.forward
    if batches is None:
        return {"second_round_seconds": run_quietly(folder, study).trainings[0].rounds[1].seconds}

    # Every slice is read, but thinned out for the network, whose maps need far less here than in training.
    thinned = patch.object(
        Network, "forward", lambda network, images, *sizes: forward(network, images[..., ::7, ::7], *sizes)
    )

    def thin_for_the_fit(event: Event) -> None:
        if isinstance(event, StageStarted) and event.stage.startswith("Fitting"):
            patches.enter_context(thinned)

    with ExitStack() as patches:
        patches.enter_context(patch.object(Slices, "epoch", lambda *given: islice(epoch(*given), batches)))
        run_quietly(folder, study, thin_for_the_fit)
    return {"peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6}


def _round_events(folder: Path) -> list[dict[str, Any]]:
    lines = (folder / "server" / "events.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["event"] == "round"]


def _family_megabytes(process: psutil.Process) -> int:
    return sum(member.memory_info().rss for member in (process, *process.children(recursive=True))) // 10**6


PARTS = {
    "rounds": lambda folder: watch_simulation(folder, centers=2, rounds=50),
    "centers": lambda folder: watch_simulation(folder, centers=12, rounds=3),
    "slices": lambda folder: {n: client_round(folder / str(n), "fedavg", n, 64, None) for n in (600, 6000)},
    # PFLS holds the most: a teacher, a second network and the meta-step's copies.
    "memory": lambda folder: client_round(folder / "pfls", "pfls", 30_000, 224, BATCHES_FOR_MEMORY),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps({part: PARTS[part](Path(folder))}), flush=True)


if __name__ == "__main__":
    main()
