"""The records behind the rows of `estimate`: each estimator's result for each contrast, with its notes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from knockon.analysis.attrition import build_linear_contrasts, compute_attrition_bounds, describe_bounds
from knockon.analysis.contrast_counts import ContrastCounts, count_contrast_clusters, count_contrast_units
from knockon.analysis.lee_bounds import LeeBounds, LinearContrast, widen_row
from knockon.analysis.notes import list_row_notes, list_two_stage_row_notes
from knockon.estimands import TwoStageContrast
from knockon.estimators.base import ROW_VALUE_FIELDS, Batch, Estimator, Row
from knockon.estimators.hudgens_halloran import TwoStageFit, concatenate_rows
from knockon.estimators.registry import get_estimator_spec
from knockon.estimators.spec import EstimandFamily, EstimatorSpec
from knockon.estimators.variance import get_variance_method
from knockon.numerics.arrays import Floats


@dataclass(frozen=True)
class EstimateRecord:
    """One estimator's result for one contrast. The arrays of `row` have shape (1,)."""

    estimator: str
    spec: EstimatorSpec
    row: Row
    counts: ContrastCounts
    notes: tuple[str, ...]

    @property
    def has_estimate(self) -> bool:
        return bool(np.isfinite(self.row.estimate[0]))

    def add_notes(self, notes: Sequence[str]) -> Self:
        """Return a copy with the `notes` appended. A record without an estimate is returned unchanged."""
        return replace(self, notes=(*self.notes, *notes)) if self.has_estimate else self

    def apply_bounds(self, bounds: LeeBounds | None, widen: bool) -> Self:
        """Return a copy that notes Lee's `bounds` and, if `widen`, whose interval covers them."""
        if bounds is None:
            return self
        record = self.add_notes([describe_bounds(bounds, widen)])
        return replace(record, row=widen_row(self.row, bounds)) if widen else record


def build_exposure_records(
    batch: Batch, estimators: Mapping[str, Estimator], keep_inapplicable: bool
) -> Iterator[EstimateRecord]:
    """Run the estimators of `Analysis.estimands`, and yield a record for each contrast and estimator.

    Args:
        batch: The real data.
        estimators: The estimators by name.
        keep_inapplicable: Whether an estimator that yields no row at all still has records.
    """
    rows = {name: {row.contrast: row for row in estimator(batch)} for name, estimator in estimators.items()}
    specs = {
        name: get_estimator_spec(estimator)
        for name, estimator in estimators.items()
        if rows[name] or keep_inapplicable or not batch.analysis.estimable
    }
    for estimand in batch.analysis.estimands:
        null_row = Row(estimand.name, *np.full((len(ROW_VALUE_FIELDS), 1), np.nan))
        has_empty_arm = not batch.view(estimand).arms[0].any(axis=1).all()
        for name, spec in specs.items():
            row = rows[name].get(estimand.name)
            # Horvitz-Thompson has a value even if an arm is empty, but it says nothing about the effect.
            if row and has_empty_arm and not np.isfinite(row.std_error[0]):
                row = null_row
            notes = list_row_notes(batch, estimand, spec, row)
            counts = batch.once(count_contrast_units, estimand)
            yield EstimateRecord(name, spec, row or null_row, counts, tuple(notes))


def build_two_stage_records(batch: Batch, estimators: Mapping[str, Estimator]) -> Iterator[EstimateRecord]:
    """Run the estimators of `Analysis.two_stage_contrasts`, and yield a record for each of their rows."""
    for name, estimator in estimators.items():
        spec = get_estimator_spec(estimator)
        for contrast, row in zip(batch.analysis.two_stage_contrasts, estimator(batch), strict=True):
            counts = count_contrast_clusters(batch, contrast)
            yield EstimateRecord(name, spec, row, counts, tuple(list_two_stage_row_notes(row)))


def apply_attrition_bounds(
    records: Sequence[EstimateRecord], batch: Batch, missingness: Batch
) -> list[EstimateRecord]:
    """Add Lee's bounds to the records of the contrasts whose attrition differs by exposure.

    Args:
        records: The results on `batch`. Only guarded intervals are widened; the others get a note.
        batch: The real data.
        missingness: The result of `make_missingness_batch`.
    """
    estimated_contrasts = defaultdict[EstimandFamily, set[str]](set)
    for record in records:
        if record.has_estimate:
            estimated_contrasts[record.spec.family].add(record.row.contrast)

    tests_by_family = {
        EstimandFamily.EXPOSURE: build_linear_contrasts(
            missingness, estimated_contrasts[EstimandFamily.EXPOSURE]
        )
    }
    if estimated_contrasts[EstimandFamily.TWO_STAGE]:
        tests_by_family[EstimandFamily.TWO_STAGE] = _test_two_stage_attrition(missingness)
    # The two families can share a name: `direct[male=1]` may be a subgroup's effect or an arm's.
    tests = {
        (family, name): test
        for family, family_tests in tests_by_family.items()
        for name, test in family_tests.items()
    }
    bounds = compute_attrition_bounds(tests, batch.outcome[0])
    widen = get_variance_method(batch.analysis).is_guarded
    return [
        record.apply_bounds(bounds.get((record.spec.family, record.row.contrast)), widen)
        for record in records
    ]


def _test_two_stage_attrition(missingness: Batch) -> dict[str, tuple[LinearContrast, float]]:
    """Map each two-stage contrast to its unadjusted linear form, and the p-value of equal attrition."""
    unadjusted = replace(missingness, analysis=replace(missingness.analysis, covariates=()))
    tests = {}
    for contrast in unadjusted.analysis.two_stage_contrasts:
        fit = TwoStageFit.from_batch(unadjusted, contrast.population, replication=0)
        effect = fit.estimate(contrast)
        linear_contrast = LinearContrast(effect.influence, partial(_estimate_for_outcomes, fit, contrast))
        tests[contrast.name] = (linear_contrast, effect.row.p_value[0])
    return tests


def _estimate_for_outcomes(fit: TwoStageFit, contrast: TwoStageContrast, outcomes: Floats) -> Row:
    """Estimate `contrast` for other `outcomes`, shape (R, N), under the assignment of `fit`."""
    return concatenate_rows([replace(fit, outcome=outcome).estimate(contrast).row for outcome in outcomes])


def tabulate_records(records: Sequence[EstimateRecord], common_notes: Sequence[str]) -> pd.DataFrame:
    """Build the tidy rows. The `note` column has a row's own notes, followed by the `common_notes`."""
    rows = [
        {
            "estimator": record.estimator,
            "contrast": record.row.contrast,
            **{name: getattr(record.row, name)[0] for name in ROW_VALUE_FIELDS},
            **record.counts._asdict(),
            "note": " ".join(record.add_notes(common_notes).notes) or None,
        }
        for record in records
    ]
    columns = ["estimator", *Row._fields, *ContrastCounts._fields, "note"]
    return pd.DataFrame(rows, columns=columns).astype({"note": "str"})


def summarize_notes(records: Sequence[EstimateRecord]) -> Iterator[str]:
    """Yield each distinct note of the `records` once, prefixed by the rows that it applies to."""
    contrasts_by_note = defaultdict[str, dict[str, list[str]]](lambda: defaultdict(list))
    for record in records:
        for note in record.notes:
            contrasts_by_note[note][record.estimator].append(record.row.contrast)
    for note, contrasts_by_estimator in contrasts_by_note.items():
        estimators_by_contrasts = defaultdict[tuple[str, ...], list[str]](list)
        for estimator, contrasts in contrasts_by_estimator.items():
            estimators_by_contrasts[tuple(contrasts)].append(estimator)
        labels = [
            _format_row_label(records, contrast_names, estimator_names)
            for contrast_names, estimator_names in estimators_by_contrasts.items()
        ]
        yield f"{'; '.join(labels)}: {note}"


def _format_row_label(
    records: Sequence[EstimateRecord], contrasts: Sequence[str], estimators: Sequence[str]
) -> str:
    """Return the shortest label that identifies the rows of these `contrasts` and `estimators`."""
    if all(record.estimator in estimators for record in records if record.row.contrast in contrasts):
        return ", ".join(contrasts)
    estimated_contrasts = {
        record.row.contrast for record in records if record.estimator in estimators and record.has_estimate
    }
    if estimated_contrasts == set(contrasts):
        return ", ".join(estimators)
    return f"{', '.join(contrasts)} ({', '.join(estimators)})"
