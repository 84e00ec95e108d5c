"""The sentences that accompany a regression table."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from knockon.analysis.regress.fitting import RegressionFitter
from knockon.analysis.regress.models import RegressionModel
from knockon.designs import Lottery
from knockon.estimands.contrasts import ASSIGNED_JOINTLY

MAX_EQUAL_PROBABILITY_RANGE = 0.1  # rounding the blocks' counts can explain a range up to this
NO_RESIDUALS_NOTE = "The regression leaves no residual variation, so there is no standard error."
ADJUSTMENT_DESCRIPTIONS = {
    "expected": "each term's expectation under the design",
    "degree": "the number of eligible neighbours, in the models with an exposure",
}


def iter_method_notes(
    fitter: RegressionFitter, own_model: RegressionModel, rows: pd.DataFrame
) -> Iterator[str]:
    """Yield what the regressions adjust for, their kind of errors, and the notes of single `rows`."""
    yield f"Least squares, adjusted for: {_describe_controls(fitter, own_model.covariates)}."
    yield f"Standard errors, in brackets, are {_describe_errors(fitter)}."
    if own_model.strata is not None:
        yield (
            f"The model {own_model.name!r} compares units within an arm, or within a cluster if the arms are "
            "unknown."
        )
    if own_model.covariates:
        yield "The balance rows take a covariate as the dependent variable, and should be near zero."
    for row in rows.itertuples():
        if row.note:
            yield f"{row.model}, {row.term}: {row.note}"


def iter_design_notes(lottery: Lottery) -> Iterator[str]:
    """Yield how the design changes the meaning of the coefficients."""
    if lottery.assigns_whole_clusters:
        yield ASSIGNED_JOINTLY
    if np.ptp(lottery.probabilities[lottery.eligible]) > MAX_EQUAL_PROBABILITY_RANGE:
        yield (
            "The design treats at unequal rates, and a coefficient weights the units by the variance of "
            "their treatment. `estimate` gives the average effect."
        )


def _describe_controls(fitter: RegressionFitter, covariates: Sequence[str]) -> str:
    controls = []
    if fitter.block_column:
        controls.append(f"fixed effects for {fitter.block_column}")
    if fitter.adjustment in ADJUSTMENT_DESCRIPTIONS:
        controls.append(ADJUSTMENT_DESCRIPTIONS[fitter.adjustment])
    if covariates:
        controls.append(", ".join(covariates))
    return "; ".join(controls) or "nothing"


def _describe_errors(fitter: RegressionFitter) -> str:
    analysis = fitter.analysis
    if fitter.error_clusters is None:
        return "network HAC, over up to 2 ties"
    cluster_count = fitter.count_error_clusters(analysis.included)
    if cluster_count == analysis.included.sum():
        return "robust to heteroskedasticity (HC1)"
    if analysis.clusters is None:
        return f"clustered by {fitter.cluster_column or 'group'} ({cluster_count:,} clusters, CR1)"
    clustering = fitter.cluster_column or "the design's clusters"
    return f"clustered by {clustering} ({cluster_count:,} clusters, corrected for their leverage)"
