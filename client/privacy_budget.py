"""The hospital's account of epsilon, across studies. A private fit is one file of noisy replies.

A fit is charged in full with its first reply, in the same write. Each later step is answered once, and a
repeated request gets the stored reply, so a resume spends nothing.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal

from filelock import FileLock

from fedmed.protocol.arrays import Arrays, group, nest, pack
from fedmed.protocol.base import Fingerprint, Name, Record
from fedmed.protocol.errors import ErrorCode, FedmedError
from fedmed.protocol.files import sync_folder, write_error
from fedmed.protocol.stored import DamagedFile, read_checkpoint, write_checkpoint

# A budget is epsilon at this delta. A study with a larger delta is charged what its noise gives here.
BUDGET_DELTA = 1e-5
_ROUNDING = 1e-9


class PrivateFit(Record):
    """One study's use of this hospital's training patients."""

    key: Fingerprint  # of the study's name and of the settings that decide the fit
    study: Name
    epsilon: float  # what it costs, at BUDGET_DELTA or less
    patients: Fingerprint  # of the training patients' data


class _Account(Record):
    format: Literal[1] = 1
    fit: PrivateFit
    started: date
    asked: dict[int, str] = {}  # for each answered step, a hash of the arrays that came with it


@dataclass(frozen=True)
class PrivacyBudget:
    """The fits in `folder`, whose epsilons may add up to `limit`. None is no limit."""

    folder: Path
    limit: float | None

    def fits(self) -> list[PrivateFit]:
        return [self._read(file)[0].fit for file in sorted(self.folder.glob("*.safetensors"))]

    def spent(self) -> float:
        return sum(fit.epsilon for fit in self.fits())

    def check(self, fit: PrivateFit) -> None:
        """Raise unless the fit is paid for already, on the same patients, or the budget has room for it."""
        paid = {one.key: one for one in self.fits()}
        if fit.key in paid:
            if paid[fit.key].patients != fit.patients:
                raise _spent_already(fit, "This hospital's training patients have changed since")
        elif self.limit is not None and (spent := self.spent()) + fit.epsilon > self.limit + _ROUNDING:
            raise FedmedError(
                f"The study '{fit.study}' needs epsilon {fit.epsilon:.3g}. This hospital has spent "
                f"{spent:.3g} of the epsilon_budget of {self.limit:g} in policy.toml. Ask for a smaller "
                "epsilon, or raise the budget if this hospital agrees.",
                ErrorCode.EPSILON_BUDGET,
            )

    def answer(self, fit: PrivateFit, step: int, given: Arrays, compute: Callable[[], Arrays]) -> Arrays:
        """Give a step's noisy reply: the stored one, or else that of `compute`, once it is on disk."""
        file, asked = self.folder / f"{fit.key}.safetensors", hashlib.sha256(pack(given)).hexdigest()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise write_error(self.folder, error) from error
        # Two studies can run from one kit at once.
        with FileLock(self.folder / ".lock"):
            self.check(fit)
            account, replies = (
                self._read(file) if file.exists() else (_Account(fit=fit, started=date.today()), {})
            )
            if step not in account.asked:
                account = account.model_copy(update={"asked": account.asked | {step: asked}})
                replies |= nest(str(step), compute())
                write_checkpoint(file, account, replies)
                # A forgotten reply would be drawn again, with new noise and at no cost.
                sync_folder(self.folder)
                sync_folder(self.folder.parent)
            elif account.asked[step] != asked:
                raise _spent_already(
                    fit, "The server now asks for other sums, as it does when a centre changes"
                )
        return group(str(step), replies)

    @staticmethod
    def _read(file: Path) -> tuple[_Account, Arrays]:
        try:
            return read_checkpoint(_Account, file)
        except DamagedFile as error:
            raise FedmedError(
                f"{error} It records epsilon that this hospital has spent. Restore it from a backup, or "
                "remove it and lower epsilon_budget by that study's epsilon.",
                ErrorCode.DISK,
            ) from error


def _spent_already(fit: PrivateFit, cause: str) -> FedmedError:
    return FedmedError(
        f"The study '{fit.study}' has spent its epsilon here. {cause}. To fit again, the coordinator must "
        "give the study a new name, and it then spends epsilon again.",
        ErrorCode.EPSILON_SPENT,
    )
