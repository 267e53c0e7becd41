"""Whether a study's external centres and quorum make sense for a roster."""

from collections.abc import Sequence

from fedmed.protocol.errors import FedmedError
from fedmed.protocol.study import Study


def check_roles(study: Study, centers: Sequence[str]) -> None:
    for name in study.external:
        if name not in centers:
            raise FedmedError(
                f"external names '{name}', which is not among the centres: {', '.join(centers)}."
            )
    training = len(set(centers) - set(study.external))
    if not training:
        raise FedmedError("No centre is left to train. Add one, or take one out of external.")
    if (study.federation.quorum or 0) > training:
        raise FedmedError(
            f"federation.quorum is {study.federation.quorum}, but only {training} centres train."
        )
