"""The classifier two-sample test: the AUC of gradient boosting that separates generated and real units."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from threadpoolctl import threadpool_limits

from knockon.checks.fidelity import Fidelity
from knockon.checks.keys import CHANCE_LEVEL, MeasureKey, MeasureKind
from knockon.checks.scores import Score
from knockon.checks.unit_statistics import UnitStatistics
from knockon.numerics.arrays import Bools, Floats, Ints, rank_within_code

FOLD_COUNT = 4
MAX_CLASS_SIZE = 10_000
MIN_AUC_MARGIN = 0.05  # of the limit above `CHANCE_LEVEL`
CLUSTER_AUC_VARIANCE = 0.01  # what one cluster adds to the variance of the AUC
MISSING_FEATURE_VALUE = -1e30  # below every real value, so that one split isolates it
NETWORK_FEATURES = ["degree", "clustering", "two_hop_reach", "neighbour_mean_degree", "reciprocated_degree"]


def score_classifiers(fidelity: Fidelity, rng: np.random.Generator) -> Iterator[Score]:
    """Yield the AUC on the units' columns, and then on their network statistics, if the data have them.

    The floor is the AUC between two random halves of the real data.
    """
    real = fidelity.unit_statistics["real"]
    generated = fidelity.unit_statistics["twin"]
    feature_builders: dict[MeasureKind, Callable[[UnitStatistics], pd.DataFrame]] = {}
    if real.has_columns:
        feature_builders[MeasureKind.COLUMN_AUC] = UnitStatistics.encode_numeric
    if real.has_ties:
        feature_builders[MeasureKind.NETWORK_AUC] = _build_network_features

    class_size = min(len(real), MAX_CLASS_SIZE)
    generated_units = _sample_units_by_cluster(generated.clusters, class_size, rng)
    real_units = _sample_units_by_cluster(real.clusters, class_size, rng)
    # Even indices are real clusters, and odd indices are generated ones.
    real_clusters = 2 * real.clusters[real_units]
    clusters = np.r_[real_clusters, 2 * generated.clusters[generated_units] + 1]
    is_generated = clusters % 2 == 1
    is_second_half = rng.permutation(real.clusters.max() + 1)[real.clusters[real_units]] % 2 == 1

    # The first term is the null variance of the Mann-Whitney statistic for independent units.
    std_error = np.sqrt(1 / 6 / class_size + CLUSTER_AUC_VARIANCE / len(np.unique(clusters)))
    limit = CHANCE_LEVEL + max(MIN_AUC_MARGIN, 2 * std_error)
    for kind, build_features in feature_builders.items():
        real_features = build_features(real).to_numpy(float)[real_units]
        generated_features = build_features(generated).to_numpy(float)[generated_units]
        auc = _cross_validate_auc(np.vstack([real_features, generated_features]), is_generated, clusters, rng)
        floor = _cross_validate_auc(real_features, is_second_half, real_clusters, rng)
        yield Score(MeasureKey(kind), auc, floor, limit)


def _build_network_features(data: UnitStatistics) -> pd.DataFrame:
    return pd.concat([data.network_statistics[NETWORK_FEATURES], data.compute_neighbour_similarity()], axis=1)


def _sample_units_by_cluster(clusters: Ints, unit_count: int, rng: np.random.Generator) -> Ints:
    """Return the indices of `unit_count` units, taking whole clusters in random order."""
    cluster_ranks = rng.permutation(clusters.max() + 1)
    return np.argsort(cluster_ranks[clusters], kind="stable")[:unit_count]


def _cross_validate_auc(features: Floats, labels: Bools, clusters: Ints, rng: np.random.Generator) -> float:
    """Return the out-of-fold AUC, or NaN if a class has fewer clusters than there are folds.

    Folds consist of whole clusters, so that the classifier gains nothing by recognizing a cluster.

    Args:
        features: Shape (n, f).
        labels: Each unit's class, shape (n,). It is constant within a cluster.
        clusters: Each unit's cluster, shape (n,).
    """
    _, first_units, cluster_indices = np.unique(clusters, return_index=True, return_inverse=True)
    cluster_labels = labels[first_units].astype(int)
    if np.bincount(cluster_labels, minlength=2).min() < FOLD_COUNT:
        return np.nan
    # `StratifiedGroupKFold` loops over clusters in Python, which takes seconds if each unit is a cluster.
    cluster_folds = rank_within_code(cluster_labels, rng.random(len(cluster_labels))) % FOLD_COUNT
    folds = cluster_folds[cluster_indices]
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(FOLD_COUNT)]
    classifier = HistGradientBoostingClassifier(
        max_iter=80, max_depth=5, class_weight="balanced", early_stopping=False
    )
    features = np.nan_to_num(features, nan=MISSING_FEATURE_VALUE)
    with threadpool_limits(1):
        probabilities = cross_val_predict(classifier, features, labels, cv=splits, method="predict_proba")
    return float(roc_auc_score(labels, probabilities[:, 1]))
