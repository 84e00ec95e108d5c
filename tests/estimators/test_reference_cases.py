"""Agreement with other packages' stored results, to nine digits. See tests/fixtures/cases/README.md."""

import json
from functools import cache
from itertools import combinations

import numpy as np
import pytest

import knockon as ko
from knockon.data.path_lengths import compute_mean_path_length
from knockon.designs import Bernoulli, Complete, Draws, TwoStage
from tests.support.oracles import estimate_rows
from tests.support.paths import CASE_DIRECTORY

TEXTBOOK_OPTIONS = {"variance": "aronow-samii", "min_probability": 0}
SINGLE_MEAN_SUFFIX = " alone"  # marks a reference result that is one exposure's mean, not a difference
ONE_HOP_CASES = [
    ("bernoulli_n12", Bernoulli(0.5), "undirected"),
    ("complete_n12", Complete(), "undirected"),
    ("blocked_n14", Complete(block="block"), "undirected"),
    ("directed_n14", Complete(), "out"),
]


@cache
def read_case(name, **options):
    """Return a case's experiment and its reference results."""
    directory = CASE_DIRECTORY / name
    if (directory / "edges.csv").exists():
        options |= {"edges": directory / "edges.csv", "unit": "id"}
    data = ko.read_experiment(directory / "units.csv", treatment="z", outcome="y", **options)
    return data, json.loads((directory / "expected.json").read_text())


def approx_reference(value):
    return pytest.approx(value, rel=1e-9, abs=1e-12)


def assert_matches_reference(data, design, references, control="d00", include_single_means=True, **options):
    """Compare the estimates and variances with `references`, which has an entry for each estimator."""
    for estimator, expected in references.items():
        contrasts = {}
        for label in expected["estimate"]:
            if not label.endswith(SINGLE_MEAN_SUFFIX):
                contrasts[label] = f"{label}-{control}"
            elif include_single_means:
                contrasts[label] = label.removesuffix(SINGLE_MEAN_SUFFIX)
        rows = estimate_rows(
            data, design, estimators=[estimator], contrasts=list(contrasts.values()), **options
        )
        # A negative variance gives no standard error.
        expected_variances = [max(expected["variance"][label], 0) for label in contrasts]
        assert list(rows.estimate) == approx_reference([expected["estimate"][label] for label in contrasts])
        assert list(rows.std_error.fillna(0) ** 2) == approx_reference(expected_variances)


@pytest.mark.parametrize("options", [{"include_single_means": False}, TEXTBOOK_OPTIONS])
@pytest.mark.parametrize(("name", "design", "ties"), ONE_HOP_CASES)
def test_aronow_samii_one_hop_matches_reference(name, design, ties, options):
    data, expected = read_case(f"as_exact_{name}", ties=ties)
    assert_matches_reference(data, design, expected["estimators"], **options)


@pytest.mark.parametrize("is_enumerated", [False, True])
def test_aronow_samii_two_hops_matches_reference(is_enumerated):
    data, expected = read_case("as_exact_twohop_n16")
    if is_enumerated:
        design = Draws([np.isin(range(16), treated) for treated in combinations(range(16), 4)])
    else:
        design = Complete()
    assert_matches_reference(
        data, design, expected["estimators"], control="d000", exposure="any,two-hop", **TEXTBOOK_OPTIONS
    )


@pytest.fixture(scope="module")
def reference_draws():
    return Draws(CASE_DIRECTORY / "as_draws_n300" / "draws.txt.gz")


@pytest.mark.slow
def test_aronow_samii_given_draws_matches_reference(reference_draws):
    data, expected = read_case("as_draws_n300")
    assert_matches_reference(data, reference_draws, expected["estimators"], **TEXTBOOK_OPTIONS)


def test_aronow_samii_exact_design_matches_reference():
    data, expected = read_case("as_draws_n300")
    assert_matches_reference(data, Complete(), expected["exact_design"], **TEXTBOOK_OPTIONS)


@pytest.mark.slow
def test_default_variance_given_draws_is_near_exact_where_textbook_is_negative(reference_draws):
    data, expected = read_case("as_draws_n300")
    assert expected["estimators"]["horvitz-thompson"]["variance"]["d10"] < 0
    simulated_errors = estimate_rows(data, reference_draws, min_probability=0).std_error["horvitz-thompson"]
    exact_errors = estimate_rows(data, Complete(), min_probability=0).std_error["horvitz-thompson"]
    np.testing.assert_allclose(simulated_errors, exact_errors, rtol=0.35)


@pytest.mark.parametrize("bandwidth", [None, 0, 1, 2, 3, 4])
def test_hac_matches_leung(bandwidth):
    data, expected = read_case("ht_hac_leung_n400")
    expected_by_bandwidth = expected["se_by_bandwidth"] | {
        "4": expected["default_exponential_growth"],
        "None": expected["default_polynomial_growth"],
    }
    design = Bernoulli(0.5, eligible="eligible")
    rows = estimate_rows(
        data, design, ignore_own=True, min_probability=0, variance="hac", bandwidth=bandwidth
    )
    row = rows.loc["horvitz-thompson", "d1-d0"]
    assert row.estimate == approx_reference(expected["tau_ht"])
    assert row.std_error == approx_reference(expected_by_bandwidth[str(bandwidth)]["se"])
    assert row.units == expected["n_in_population"]


def test_mean_path_length_matches_leung():
    data, expected = read_case("ht_hac_leung_n400")
    expected_length = expected["default_exponential_growth"]["average_path_length"]
    assert compute_mean_path_length(data.network.undirected_adjacency) == approx_reference(expected_length)


@pytest.mark.parametrize("adjustment", ["none", "additive", "interacted"])
@pytest.mark.parametrize(
    ("kernel", "variance_options"),
    [
        ("hc0", {"variance": "hac", "bandwidth": 0}),
        ("hac_raw", {"variance": "hac"}),
        ("hac_psd", {"variance": "hac-psd"}),
    ],
)
@pytest.mark.parametrize(
    ("name", "exposure_count", "effects"),
    [
        ("any_neighbour_n250", 2, {"spillover": "d1-d0"}),
        ("four_exposures_n400", 4, {"spillover": "(d01-d00+d11-d10)/2", "direct": "(d10-d00+d11-d01)/2"}),
    ],
)
def test_wls_hac_matches_gao_and_ding(name, exposure_count, effects, kernel, variance_options, adjustment):
    data, expected = read_case(f"wls_hac_{name}", covariates=() if adjustment == "none" else ("x",))
    fit = expected["fits"][f"{kernel}/{adjustment}"]
    rows = estimate_rows(
        data,
        Complete(),
        estimators=["wls"],
        contrasts=[*fit["terms"][:exposure_count], *effects.values()],
        ignore_own=exposure_count == 2,
        min_probability=0,
        interact=adjustment == "interacted",
        degree=False,
        **variance_options,
    )
    mean_estimates = fit["coef"][:exposure_count]
    mean_errors = np.sqrt(np.diag(fit["vcov"])[:exposure_count])
    assert list(rows.estimate) == approx_reference([*mean_estimates, *(fit[key]["coef"] for key in effects)])
    assert list(rows.std_error) == approx_reference([*mean_errors, *(fit[key]["se"] for key in effects)])


@pytest.mark.parametrize("variance", ["hac", "hac-psd"])
def test_hajek_hac_matches_statspai(variance):
    data, references = read_case("wls_hac_four_exposures_n400")
    expected = references["statspai_1.40.2_hajek_bandwidth2"][variance.replace("-", "_")]
    contrasts = [f"{label}-d00" for label in expected]
    rows = estimate_rows(
        data,
        Complete(),
        estimators=["hajek"],
        contrasts=contrasts,
        min_probability=0,
        variance=variance,
        bandwidth=2,
    )
    assert list(rows.estimate) == approx_reference([row["estimate"] for row in expected.values()])
    assert list(rows.std_error) == approx_reference([row["se"] for row in expected.values()])


@pytest.mark.parametrize("design", [TwoStage(arm="high"), TwoStage([0.25, 0.5], shares=[7 / 12, 5 / 12])])
def test_hudgens_halloran_matches_r_packages(design):
    data, references = read_case("two_stage_hudgens_halloran")
    rows = estimate_rows(data, design, variance="aronow-samii").loc["hudgens-halloran"]

    expected = references["interference_0.1.0"]
    effects = ["direct_phi", "direct_psi", "indirect", "total", "overall"]
    assert list(rows.estimate) == approx_reference([expected[f"{effect}_hat"] for effect in effects])
    assert list(rows.std_error**2) == approx_reference([expected[f"var_{effect}_hat"] for effect in effects])

    # interferenceCI defines each effect as control minus treated.
    intervals = references["interferenceCI_1.1"]
    upper_limits = [intervals[effect]["upper.w"] for effect in ("DEa0", "DEa1", "IE", "TE", "OE")]
    assert list(-rows.conf_low) == approx_reference(upper_limits)
