"""The clinical model, and the fusion of clinical variables with a signature (CDLF)."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from fedmed.cohort.samples import Samples
from fedmed.protocol.arrays import Array
from fedmed.protocol.base import Record
from fedmed.signature.logistic import Linear
from fedmed.signature.tree import Tree
from fedmed.signature.variables import Variable, encode

Variables = Annotated[tuple[Variable, ...], Field(min_length=1, max_length=400)]
SignatureName = Literal["signature", "shared_signature"]


class ClinicalModel(Record):
    variables: Variables
    classifier: Linear | Tree
    threshold: float

    @model_validator(mode="after")
    def _reads_its_variables(self) -> Self:
        if not self.classifier.reads(_width(self.variables)):
            raise ValueError("the classifier does not match the variables")
        return self

    def score(self, samples: Samples) -> Array:
        """(P,) probabilities."""
        return self.classifier.score(encode(self.variables, samples.clinical))


class Fusion(Record):
    """Logistic regression on one signature's logit, then the clinical variables."""

    signature: SignatureName
    variables: Variables
    classifier: Linear

    @model_validator(mode="after")
    def _reads_its_variables(self) -> Self:
        if not self.classifier.reads(1 + _width(self.variables)):
            raise ValueError("the classifier does not match the variables")
        return self

    def score(self, logits: Array, samples: Samples) -> Array:
        return self.classifier.score(fusion_design(logits, self.variables, samples))


def fusion_design(logits: Array, variables: Variables, samples: Samples) -> Array:
    return np.column_stack([logits, encode(variables, samples.clinical)])


def _width(variables: Variables) -> int:
    return sum(variable.width for variable in variables)
