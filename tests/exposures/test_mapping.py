"""Exposure mappings: parsing, classification, decoding and forcing."""

from dataclasses import replace

import numpy as np
import pytest

import knockon as ko
from knockon.designs import Complete
from knockon.exposures import make_mapping
from knockon.exposures.mapping import TermMapping
from tests.support.exposure_checks import build_weighted_experiment

ALL_ELIGIBLE = np.ones(200, dtype=bool)


@pytest.fixture
def network():
    return build_weighted_experiment().network


@pytest.mark.parametrize(
    ("exposure", "message"),
    [
        ("friends", "Unknown exposure"),
        ("at-least", "increasing cuts"),
        ("any:2", "takes no cuts"),
        ("share:0.5:2", "below 1"),
        ("group", "several groups"),
        (lambda network, treatment: treatment[1:], "one label for each"),
        (lambda network, treatment: np.arange(len(treatment)), "more than 40"),
    ],
)
def test_estimate_with_invalid_exposure_raises(exposure, message):
    with pytest.raises(ko.InputError, match=message):
        ko.estimate(build_weighted_experiment(), Complete(), exposure=exposure)


def test_term_mapping_with_reworded_terms_is_still_default(network):
    terms = make_mapping("any", network, ALL_ELIGIBLE).terms
    mapping = TermMapping([replace(term, description="reworded") for term in terms])
    assert mapping.is_default
    assert mapping.spillover_terms == [mapping.terms[1]]


def test_decode_exposures_of_default_mapping_recovers_treatment_and_neighbours(network):
    treatment = build_weighted_experiment().treatment
    mapping = make_mapping("any", network, ALL_ELIGIBLE)
    decoded = mapping.decode_exposures(mapping.compute_exposures(treatment))
    assert np.array_equal(decoded.is_treated, treatment)
    assert np.array_equal(decoded.allows_treated_neighbours, network.count_neighbours(treatment) > 0)


def test_decode_exposures_of_own_treatment_allows_treated_neighbours(network):
    decoded = make_mapping("own", network, ALL_ELIGIBLE).decode_exposures(np.array([0, 1]))
    assert decoded.is_treated.tolist() == [False, True]
    assert decoded.allows_treated_neighbours.tolist() == [True, True]


def test_decode_exposures_of_other_mapping_raises(network):
    mapping = make_mapping("share", network, ALL_ELIGIBLE)
    with pytest.raises(NotImplementedError, match="cannot be decoded"):
        mapping.decode_exposures(np.array([0]))


@pytest.mark.parametrize("exposure", ["own", "any"])
def test_force_exposures_reports_which_units_have_their_target(network, exposure):
    rng = np.random.default_rng(0)
    eligible = np.arange(len(network)) % 4 > 0
    mapping = make_mapping(exposure, network, eligible)
    units = np.flatnonzero(eligible & (network.count_neighbours(eligible) > 0))[::3]
    targets = rng.integers(len(mapping.labels), size=len(units))
    treatment = eligible & (rng.random(len(network)) < 0.3)
    succeeded = mapping.force_exposures(treatment, units, targets, eligible, rng)
    assert np.array_equal(succeeded, mapping.compute_exposures(treatment)[units] == targets)
    assert succeeded.mean() > 0.5
    assert not treatment[~eligible].any()


@pytest.mark.parametrize("target", range(4))
@pytest.mark.parametrize("initial_treatment", [False, True])
def test_force_exposures_for_single_unit_succeeds(network, target, initial_treatment):
    mapping = make_mapping("any", network, ALL_ELIGIBLE)
    units = network.degree.argmax(keepdims=True)
    treatment = np.full(len(network), initial_treatment)
    mapping.force_exposures(treatment, units, np.array([target]), ALL_ELIGIBLE, np.random.default_rng(0))
    assert mapping.compute_exposures(treatment)[units].tolist() == [target]
