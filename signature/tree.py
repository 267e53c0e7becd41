"""The papers' clinical decision tree, kept as plain numbers."""

from typing import Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.tree import DecisionTreeRegressor

from fedmed.protocol.arrays import Array
from fedmed.protocol.base import Record
from fedmed.signature.scaling import FEWEST_PATIENTS

DEPTHS = range(2, 11)


class Node(Record):
    """A leaf has no children. Otherwise a patient goes to the first child if at or below the cut."""

    probability: float = Field(ge=0, le=1)
    children: tuple[int, int] | None = None
    column: NonNegativeInt = 0
    cut: float = 0.0


class Tree(Record):
    nodes: tuple[Node, ...] = Field(min_length=1, max_length=2 ** (DEPTHS[-1] + 1))

    @model_validator(mode="after")
    def _children_follow_parents(self) -> Self:
        for index, node in enumerate(self.nodes):
            if not all(index < child < len(self.nodes) for child in node.children or ()):
                raise ValueError("a node's children must come after it")
        return self

    @classmethod
    def fit(cls, design: Array, labels: Array, depth: int, seed: int, fewest: int = FEWEST_PATIENTS) -> Self:
        tree = _regressor(seed, fewest).set_params(max_depth=depth).fit(_coarse(design), labels).tree_
        nodes = [
            Node(probability=value, children=(left, right), column=column, cut=cut)
            if left > 0
            else Node(probability=value)
            for value, left, right, column, cut in zip(
                tree.value.ravel(),
                tree.children_left,
                tree.children_right,
                tree.feature,
                tree.threshold,
                strict=True,
            )
        ]
        return cls(nodes=tuple(nodes))

    def score(self, design: Array) -> Array:
        return np.array([self._leaf(row).probability for row in _coarse(design).tolist()])

    def reads(self, columns: int) -> bool:
        return all(node.column < columns for node in self.nodes)

    def _leaf(self, row: list[float]) -> Node:
        node = self.nodes[0]
        while node.children:
            node = self.nodes[node.children[row[node.column] > node.cut]]
        return node


def best_depth(design: Array, labels: Array, seed: int, fewest: int = FEWEST_PATIENTS) -> int:
    """By squared error in three-fold cross-validation; the shallowest of equals."""
    folds = StratifiedKFold(3, shuffle=True, random_state=seed)
    search = GridSearchCV(
        _regressor(seed, fewest), {"max_depth": DEPTHS}, scoring="neg_mean_squared_error", cv=folds
    )
    return int(search.fit(_coarse(design), labels).best_params_["max_depth"])


def _regressor(seed: int, fewest: int) -> DecisionTreeRegressor:
    return DecisionTreeRegressor(min_samples_leaf=fewest, random_state=seed)


def _coarse(design: Array) -> Array:
    """Sixteenths of a standard deviation, so that no cut is the midpoint of two patients' own values."""
    return np.round(design * 16) / 16
