"""Marginal distributions, column types and blocks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import knockon as ko
from knockon.designs import Complete
from knockon.twins.encoding.marginal import Marginal
from tests.support.oracles import draw_grouped_experiment


@given(st.integers(0, 10**6), st.sampled_from([30, 300, 3000]), st.sampled_from([0, 2, None]))
def test_marginal_is_monotone_bounded_unbiased_and_invertible(seed, row_count, decimals):
    rng = np.random.default_rng(seed)
    values = np.maximum(rng.normal(3, 5, row_count), rng.choice([0, -100]))
    if decimals is not None:
        values = values.round(decimals)
    marginal = Marginal.fit(values)
    decoded = marginal.decode(np.sort(rng.normal(size=20_000)))

    assert (np.diff(decoded) >= 0).all()
    assert values.min() <= decoded[0] <= decoded[-1] <= values.max()
    assert decoded.mean() == pytest.approx(values.mean(), abs=0.15 * values.std())
    trimmed = decoded[200:-200]
    np.testing.assert_allclose(marginal.decode(marginal.encode(trimmed)), trimmed, atol=1e-6)


def test_marginal_with_rare_tail_keeps_mean_and_standard_deviation():
    rng = np.random.default_rng(0)
    zero_inflated = np.r_[np.zeros(282), rng.lognormal(5, 0.5, 18)]
    overdispersed_counts = rng.negative_binomial(1, 0.3, 200).astype(float)
    for values in (zero_inflated, overdispersed_counts):
        decoded = Marginal.fit(values).decode(rng.normal(size=200_000))
        assert [decoded.mean(), decoded.std()] == pytest.approx([values.mean(), values.std()], rel=0.15)


def test_sample_reproduces_levels_missing_rates_and_rounding(minimal_training):
    rng = np.random.default_rng(0)
    row_count = 500
    table = pd.DataFrame(
        {
            "code": rng.choice([10, 11, 20], row_count),
            "colour": rng.choice(np.array(["red", "green", None]), row_count),
            "flag": rng.random(row_count) < 0.3,
            "constant": 4,
            "income": np.where(rng.random(row_count) < 0.2, np.nan, rng.lognormal(8, 1, row_count).round(2)),
            "treatment": rng.choice(["Control", "Treated"], row_count),
            "outcome": rng.choice(["no", "yes"], row_count),
        }
    )
    units = ko.sample(ko.fit(ko.read_experiment(table), rng=0), rows=4000, rng=0).units()

    for name in table.columns.drop("income"):
        assert set(units[name].dropna()) == set(table[name].dropna())
    missing_rates = units[list(table)].isna().mean().to_dict()
    assert missing_rates == pytest.approx(table.isna().mean().to_dict(), abs=0.04)
    incomes = units.income.dropna()
    assert (incomes == incomes.round(2)).all()


@pytest.mark.parametrize(
    ("kind", "blocks"),
    [
        ("strata", np.arange(1200) % 2),
        ("sections", np.arange(1200) // 10),
        ("districts", np.arange(1200) // 80),
        ("sets", np.arange(1200) // 2),
    ],
)
def test_blocking_forms_new_blocks_and_stores_only_strata_labels(minimal_training, kind, blocks):
    rng = np.random.default_rng(0)
    data = draw_grouped_experiment(
        rng, stratum=[f"label{block}" for block in blocks], outcome=rng.random(1200)
    )
    (treatment,) = Complete(0.5, block="stratum").lottery(data.network).draw(1, rng)
    twin = ko.fit(replace(data, treatment=treatment), block="stratum", rng=0)
    treatment_by_block = (
        ko.sample(twin, Complete(block="stratum"), rng=0).units().groupby("stratum").treatment
    )

    assert twin.schema.blocking.kind == kind
    assert treatment_by_block.ngroups == pytest.approx(len(set(blocks)), rel=0.05)
    assert treatment_by_block.mean().mean() == pytest.approx(0.5, abs=0.03)
    stores_labels = b"label" in twin.to_bytes().replace(b"labels", b"")
    assert stores_labels == (kind == "strata")
