"""One trial: a study of one method on a variant of a real table, run by the product in one process."""

import shutil
import tempfile
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import pandas as pd
from one_process import run_quietly, set_up
from sklearn.model_selection import StratifiedKFold

from fedmed import SimulationResult
from fedmed.cohort.samples import Samples
from fedmed.cohort.split import choose_test_patients
from fedmed.cohort.study_view import load_samples
from fedmed.evaluation.roc import auc
from fedmed.protocol.files import write_atomically
from fedmed.protocol.frozen import LESION_SIZE
from fedmed.protocol.layout import KitFolder
from fedmed.protocol.study import ClinicalSettings, Study
from fedmed.strategies.study_file import parse_study, read_study

FOLDS = 2
# Of each class, so that a centre has the `minimum_group` of its policy.
FEW_PATIENTS = 6
PATIENTS_FILE = "patients.csv"

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Trial:
    name: str
    method: str
    settings: Settings = field(default_factory=dict)  # the method's table
    image: Settings = field(default_factory=dict)
    seed: int = 4000
    # With a fold, that part of the training patients is scored, and the test patients are dropped unseen.
    fold: int | None = None
    folds: int = 0  # for the product's own cross-validation over all patients, which is then all that counts
    pooled: bool = False
    inverted: tuple[str, ...] = ()  # centres whose training labels are turned over
    shuffled: bool = False  # labels that have nothing to do with the patients, as a check for leaks
    # By name, the `[signature]` settings to fit on top of the one training.
    signatures: Mapping[str, Settings] = field(default_factory=lambda: {"": {}})


def prepare_patients(table: Path, study_file: Path, work: Path) -> None:
    """Prepare the cohorts, and store the table with each patient's centre, class, side and lesion size.

    `table` is a CSV file with one row per patient, under fedmed's own column names.
    A `work` that is prepared already stays as it is.
    """
    if (work / PATIENTS_FILE).exists():
        return
    rows = pd.read_csv(table, dtype=str, keep_default_na=False).set_index("patient_id", verify_integrity=True)
    for column in rows.columns.intersection(["image", "mask"]):
        rows[column] = [path and str(table.parent.resolve() / path) for path in rows[column]]
    study = read_study(study_file)
    sized = study.model_copy(update={"clinical": ClinicalSettings(variables=(LESION_SIZE,))})
    # Through the same absolute paths as in a trial, which can then reuse the ROIs.
    write_atomically(work / "original.csv", rows.to_csv())
    set_up(work / "original.csv", study_file, work / "original")
    centers = []
    for kit in map(KitFolder, sorted((work / "original" / "centers").iterdir())):
        cohort, center = load_samples(kit.cohort, study), kit.root.name
        sides = np.where(choose_test_patients(cohort, study, 1, center, kit.splits), "test", "train")
        own = rows.loc[list(cohort.samples.ids)]
        sizes = load_samples(kit.cohort, sized).samples.clinical[LESION_SIZE].to_numpy()
        centers.append(
            own.assign(center=center, label=cohort.samples.labels, split=sides, **{LESION_SIZE: sizes})
        )
    write_atomically(work / PATIENTS_FILE, pd.concat(centers).to_csv())


def read_patients(work: Path) -> pd.DataFrame:
    """Return what `prepare_patients` stored, by patient id. `label` is 0 or 1, and all else is text."""
    rows = pd.read_csv(work / PATIENTS_FILE, dtype=str, keep_default_na=False)
    return rows.astype({"label": int}).set_index("patient_id")


def training_samples(table: Path, study_file: Path, work: Path) -> dict[str, Samples]:
    """Return each centre's training patients of the main split."""
    prepare_patients(table, study_file, work)
    study, sides, centers = read_study(study_file), read_patients(work).split, {}
    for kit in map(KitFolder, sorted((work / "original" / "centers").iterdir())):
        samples = load_samples(kit.cohort, study).samples
        centers[kit.root.name] = samples.subset(sides[list(samples.ids)].to_numpy() == "train")
    return centers


def run_trial(trial: Trial, study_file: Path, work: Path) -> dict[str, Any]:
    """Return each centre's test AUC by model, the out-of-fold scores, and the last round's matrices."""
    patients = pd.concat(_vary(trial, center, own) for center, own in read_patients(work).groupby("center"))
    outcome = read_study(study_file).outcome
    table = patients.assign(label=np.where(patients.label, outcome.positive, outcome.negative))
    if trial.pooled:
        table["center"] = "pooled"
    aucs: dict[str, dict[str, float | None]] = {}
    with tempfile.TemporaryDirectory(dir=work) as folder:
        out, centers = Path(folder), table.center.unique()
        for center in [] if trial.pooled else centers:
            shutil.copytree(
                work / "original/centers" / center / "cohort", out / "centers" / center / "cohort"
            )
        table.to_csv(out / "table.csv")
        set_up(out / "table.csv", study_file, out)
        # After the first of these studies the product finds the training done, and only fits again.
        for label, signature in trial.signatures.items():
            results = run_quietly(out, _study(trial, signature, study_file))
            scores = pd.concat(map(SimulationResult(out).scores, centers))
            scores = scores.join(patients.center, on="patient_id").set_index("patient_id")
            for (model, center), own in scores.query("split == 'test'").groupby(["model", "center"]):
                name = model if model == "network" else f"{model} {label}".strip()
                aucs.setdefault(name, {})[center] = auc(own.label.to_numpy(), own.score.to_numpy())
    matrices = results.trainings[0].rounds[-1].exhibits.matrices if results.trainings else ()
    return {
        "auc": {} if trial.folds else aucs,  # beside folds, the main split is too small to count
        "cv": {model: own.score.to_dict() for model, own in scores.query("split == 'cv'").groupby("model")},
        "matrices": [matrix.model_dump() for matrix in matrices],
    }


def mean_auc(by_center: Mapping[str, float], without: tuple[str, ...] = ()) -> float:
    return mean(value for center, value in by_center.items() if center not in without)


def _vary(trial: Trial, center: str, patients: pd.DataFrame) -> pd.DataFrame:
    """Return one centre's patients with the trial's labels and sides."""
    if trial.shuffled:
        patients = patients.assign(label=np.random.default_rng(trial.seed).permutation(patients.label))
    if trial.fold is not None:
        patients = patients.query("split == 'train'")
        folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(patients, patients.label)
        is_scored = np.isin(np.arange(len(patients)), list(folds)[trial.fold][1])
        patients = patients.assign(split=np.where(is_scored, "test", "train"))
    if trial.folds:
        # The product always trains on the main split too. The folds do not depend on it, so it is kept small.
        is_early = patients.groupby("label").cumcount() < FEW_PATIENTS
        patients = patients.assign(split=np.where(is_early, "train", "test"))
    if center in trial.inverted:
        patients = patients.assign(label=patients.label ^ (patients.split == "train").astype(int))
    return patients


def _study(trial: Trial, signature: Settings, study_file: Path) -> Study:
    table = tomllib.loads(study_file.read_text())
    table |= {"methods": [trial.method], "seed": trial.seed, "repeats": 1, trial.method: dict(trial.settings)}
    table["image"] = table.get("image", {}) | dict(trial.image)
    table["signature"] = table.get("signature", {}) | dict(signature)
    table["analysis"] = {"cross_center_methods": []}
    if trial.folds:
        table |= {"validation": {"folds": trial.folds}, "clinical": {}}
    return parse_study(table)
