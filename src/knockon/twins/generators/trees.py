"""Sequential classification and regression trees (Reiter 2005): each column is drawn given those before it.

The published method draws a real value from the leaf. A twin must not store real values, so a leaf stores
the means of its quartile bins instead.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from knockon.diffusion.tabular.base import EncodedTable, RowModel, TrainingConfig
from knockon.numerics.arrays import Bools, Floats, Ints, mean_by_code, rank_within_code

MIN_LEAF_SIZE = 20
LEAF_BIN_COUNT = 4  # quantile bins in each leaf of a numeric tree
NORMAL_BIN_MEANS = np.array([-1.271, -0.325, 0.325, 1.271])  # of a standard normal, within those bins
THRESHOLD_DECIMALS = 2


@dataclass(frozen=True)
class Tree:
    """A decision tree with K nodes, stored as arrays. Node 0 is the root.

    Attributes:
        split_features: The index of the feature that each node tests, shape (K,).
        split_thresholds: A row goes to the right child if its feature exceeds this value, shape (K,).
        child_indices: Each node's left and right child, shape (K, 2). A leaf is its own child.
        leaf_values: For a numeric column, each leaf's bin means, shape (K, bins). For a categorical column,
            its level shares, shape (K, levels).
    """

    split_features: Ints
    split_thresholds: Floats
    child_indices: Ints
    leaf_values: Floats

    @classmethod
    def fit(cls, features: Floats, targets: Floats, is_numeric: bool, rng: np.random.Generator) -> Self:
        """Fit a regression tree. For one-hot targets, squared error equals the Gini impurity.

        Args:
            features: Shape (n, f).
            targets: Normal scores, shape (n, 1), if `is_numeric`; otherwise one-hot, shape (n, levels).
        """
        from sklearn.tree import DecisionTreeRegressor

        regressor = DecisionTreeRegressor(min_samples_leaf=MIN_LEAF_SIZE, random_state=rng.integers(2**31))
        tree = regressor.fit(features, targets).tree_
        leaves = regressor.apply(features)
        if is_numeric:
            bins = rank_within_code(leaves, targets[:, 0]) * LEAF_BIN_COUNT // np.bincount(leaves)[leaves]
            bin_means = mean_by_code(
                leaves * LEAF_BIN_COUNT + bins, targets, tree.node_count * LEAF_BIN_COUNT
            )
            leaf_values = bin_means.reshape(-1, LEAF_BIN_COUNT)
        else:
            leaf_values = mean_by_code(leaves, targets, tree.node_count)
        # scikit-learn marks a leaf's children and feature with negative indices.
        children = np.column_stack([tree.children_left, tree.children_right])
        children = np.where(children < 0, np.arange(len(children))[:, None], children)
        return cls(tree.feature.clip(0), tree.threshold.round(THRESHOLD_DECIMALS), children, leaf_values)

    def find_leaf_values(self, features: Floats) -> Floats:
        """Return the row of `leaf_values` for each row of `features`, shape (n, f)."""
        rows = np.arange(len(features))
        nodes = np.zeros(len(features), dtype=int)
        while True:
            goes_right = features[rows, self.split_features[nodes]] > self.split_thresholds[nodes]
            children = self.child_indices[nodes, goes_right.astype(int)]
            if np.array_equal(children, nodes):
                return self.leaf_values[nodes]
            nodes = children

    def draw_scores(self, features: Floats, noise: Floats) -> Floats:
        """Map standard normal `noise`, shape (n,), to normal scores, linearly between a leaf's bin means."""
        rows = np.arange(len(noise))
        bin_means = self.find_leaf_values(features)
        segments = np.searchsorted(NORMAL_BIN_MEANS[1:-1], noise)
        slopes = np.diff(bin_means)[rows, segments] / np.diff(NORMAL_BIN_MEANS)[segments]
        return bin_means[rows, segments] + slopes * (noise - NORMAL_BIN_MEANS[segments])

    def draw_codes(self, features: Floats, noise: Floats) -> Ints:
        """Map standard normal `noise`, shape (n,), to category codes, by a leaf's cumulative shares."""
        cumulative_shares = self.find_leaf_values(features).cumsum(axis=1)[:, :-1]
        return np.sum(cumulative_shares < special.ndtr(noise)[:, None], axis=1)


@dataclass(frozen=True)
class Trees(RowModel):
    """One tree per column, numeric columns first. Its features are the context and all earlier columns."""

    numeric_trees: list[Tree]
    categorical_trees: list[Tree]

    @classmethod
    def fit(
        cls,
        data: EncodedTable,
        context: Floats,
        held_out: Bools,
        capacity: TrainingConfig,
        label: str,
        rng: np.random.Generator,
    ) -> Self:
        """Fit as `RowModel.fit` specifies. Trees need no early stopping, so they use all rows."""
        normal_scores = data.compute_normal_scores(rng.random(data.lower_probabilities.shape))
        features = context
        numeric_trees = []
        for column in normal_scores.T:
            numeric_trees.append(Tree.fit(features, column[:, None], is_numeric=True, rng=rng))
            features = np.column_stack([features, column])
        categorical_trees = []
        for level_count, codes in zip(data.level_counts, data.codes.T, strict=True):
            one_hot = np.eye(level_count)[codes]
            categorical_trees.append(Tree.fit(features, one_hot, is_numeric=False, rng=rng))
            features = np.column_stack([features, one_hot])
        return cls(numeric_trees, categorical_trees)

    @property
    def dimensions(self) -> int:
        return len(self.numeric_trees) + len(self.categorical_trees)

    def transform(self, context: Floats, noise: Floats) -> tuple[Floats, Ints]:
        numeric_noise, categorical_noise = np.hsplit(noise, [len(self.numeric_trees)])
        features = context
        normal_scores = np.empty(numeric_noise.shape)
        for column, tree in enumerate(self.numeric_trees):
            normal_scores[:, column] = tree.draw_scores(features, numeric_noise[:, column])
            features = np.column_stack([features, normal_scores[:, column]])
        codes = np.empty(categorical_noise.shape, dtype=int)
        for column, tree in enumerate(self.categorical_trees):
            codes[:, column] = tree.draw_codes(features, categorical_noise[:, column])
            level_count = tree.leaf_values.shape[1]
            features = np.column_stack([features, np.eye(level_count)[codes[:, column]]])
        return normal_scores, codes
