import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special

import knockon as ko
from knockon.designs import Complete, Observational
from knockon.estimators import Batch
from knockon.estimators.propensity import EXTREME_PROPENSITY, find_poor_overlap
from tests.support.estimator_data import build_analysis


@pytest.mark.parametrize(("treated_count", "is_exact_fit"), [(2, True), (3, True), (4, False)])
def test_aipw_exactly_fitted_arm_has_no_standard_error(treated_count, is_exact_fit):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["a", "b", "outcome"])
    data = ko.read_experiment(table.assign(treatment=table.index < treated_count), covariates=["a", "b"])
    result = ko.estimate(data, Complete(), estimators=["aipw"])
    row = result.tidy().iloc[0]
    assert np.isfinite(row.estimate)
    assert np.isnan(row.std_error) == is_exact_fit
    assert ("aipw has no standard error" in result.summary()) == is_exact_fit


def make_confounded_batch(logit_slope):
    rng = np.random.default_rng(0)
    covariate = rng.normal(size=400)
    treatment = rng.random(400) < special.expit(logit_slope * covariate)
    outcome = rng.normal(size=400)
    data = ko.read_experiment(pd.DataFrame({"x": covariate, "treatment": treatment, "outcome": outcome}))
    analysis = build_analysis(data, Observational(), covariates=["x"], contrasts=["average-direct"])
    return Batch(analysis, treatment[None], outcome[None])


def test_find_poor_overlap_strong_confounding_reports_extreme_share():
    batch = make_confounded_batch(logit_slope=4)
    regressors = sm.add_constant(batch.analysis.network.units.x.to_numpy())
    propensities = sm.Logit(batch.treatment[0], regressors).fit(disp=False).predict()
    expected_share = np.mean(np.minimum(propensities, 1 - propensities) < EXTREME_PROPENSITY)
    (overlap,) = find_poor_overlap(batch)
    assert overlap.contrast == "average-direct"
    assert overlap.extreme_share == pytest.approx(expected_share, abs=0.02)


def test_find_poor_overlap_weak_confounding_reports_nothing():
    assert list(find_poor_overlap(make_confounded_batch(logit_slope=0.5))) == []
