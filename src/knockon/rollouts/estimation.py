"""The `rollout` operation, which runs each method on each outcome of a panel and tabulates the effects."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from knockon.data import Network, Ties
from knockon.data.options import check_options_unset
from knockon.data.panel import Panel, Series
from knockon.errors import InputError
from knockon.io.experiment_reader import read_experiment
from knockon.io.tables.reader import Source
from knockon.numerics.arrays import Floats, safe_divide
from knockon.rollouts.auto.method import Auto
from knockon.rollouts.base import Effect, Method, get_numeric_columns
from knockon.rollouts.baselines import check_shares
from knockon.rollouts.notes import (
    EDGE_WEIGHTS_IGNORED_NOTE,
    SHARES_CHECKED_NOTE,
    format_extrapolation_notes,
    format_method_footnote,
    format_row_notes,
)
from knockon.rollouts.registry import MethodSelection, select_methods
from knockon.rollouts.result import Rollout


def rollout(
    panel: Panel,
    *,
    method: MethodSelection = "auto",
    season: int | None = None,
    edges: Source | None = None,
    ties: Ties = "undirected",
    shares: Sequence[float] | None = None,
) -> Rollout:
    """Estimate the total effect in every period, when units may affect one another in unknown ways.

    Args:
        panel: The data, from `read_panel` or `Panel.from_arrays`.
        method: One or more names, or functions from a `Series` to an `Effect`, such as a `MessagePassing`.
        season: For "auto", the number of periods in a cycle, or 0 for none. By default it is inferred from
            the periods' dates, or else detected in the data.
        edges: A network, as in `read_experiment`. "auto" uses it if it passes a goodness-of-fit check.
        ties: The direction of the edges, as in `read_experiment`.
        shares: The probability of treatment in each period or equal stage. The data are checked against
            them, and "horvitz-thompson" weights by them.

    Returns:
        One row per outcome, method and period.

    Raises:
        InputError: If the schedule cannot identify a method's model, or no selected method uses an option.
    """
    if not isinstance(panel, Panel):
        raise InputError(
            f"`panel` must be what `read_panel` or `Panel.from_arrays` returns; got {type(panel).__name__}."
        )
    data_notes = list(panel.notes)
    network = None
    if edges is not None:
        network, network_notes = _read_network(panel, edges, ties)
        data_notes += network_notes
    elif ties != "undirected":
        check_options_unset("a roll-out without a network. Give one, such as `edges`", ties=ties)

    methods = select_methods(method, season, network, shares)
    auto_method = methods.get("auto")
    if season is None and isinstance(auto_method, Auto):
        methods["auto"] = replace(auto_method, season=panel.season)
    if shares is not None:
        for series in panel.outcomes:
            check_shares(series, shares)
        data_notes.append(SHARES_CHECKED_NOTE)
    return _run_methods(panel, methods, data_notes)


def _read_network(panel: Panel, edges: Source, ties: Ties) -> tuple[Network, list[str]]:
    """Return the network with its units in the panel's order, and the notes on reading it."""
    if panel.ids is None:
        raise InputError("A network needs a row for each unit and period, in a file of up to 4 million rows.")
    unit_ids = panel.ids.astype("str")
    experiment = read_experiment(pd.DataFrame({"unit": unit_ids}), edges, ties=ties)
    network = experiment.network
    notes = list(experiment.notes)
    if (network.nominations.data != 1).any():
        notes.append(EDGE_WEIGHTS_IGNORED_NOTE)
    order = network.units.index.get_indexer(unit_ids)
    return Network(network.units.iloc[order], network.nominations[order][:, order], ties=ties), notes


def _run_methods(panel: Panel, methods: dict[str, Method], data_notes: Sequence[str]) -> Rollout:
    effects = {}
    tables = []
    method_footnotes = []
    extrapolation_footnotes = []
    for series in panel.outcomes:
        _check_variation(series)
        extrapolation_notes = list(format_extrapolation_notes(series))
        extrapolation_footnotes += extrapolation_notes
        for method_name, method in methods.items():
            effect = method(series)
            effects[series.name, method_name] = effect
            key_columns = {"outcome": series.name, "method": method_name, "period": panel.periods}
            rows = pd.DataFrame(key_columns | _build_effect_columns(series, effect))
            row_notes = format_row_notes(rows, effect, [*extrapolation_notes, *data_notes])
            tables.append(rows.assign(note=row_notes))
            if footnote := format_method_footnote(rows, effect):
                label = f"{series.name}, {method_name}" if len(panel.outcomes) > 1 else method_name
                method_footnotes.append(f"{label}: {footnote}")
    footnotes = (*method_footnotes, *dict.fromkeys(extrapolation_footnotes), *data_notes)
    return Rollout(pd.concat(tables, ignore_index=True), repr(panel), effects, footnotes)


def _check_variation(series: Series) -> None:
    if not series.share.any():
        raise InputError("The treatment never varies: nobody has it.")
    if series.share.min() == 1:
        raise InputError("The treatment never varies: everybody has it.")
    if not np.ptp(series.mean) and not np.nan_to_num(series.overall.variance).any():
        raise InputError(f"Column {series.name!r} never varies, so there is no effect to estimate.")


def _build_effect_columns(series: Series, effect: Effect) -> dict[str, Any]:
    """Return the numeric columns of one method's rows, each a scalar or of shape (T,)."""
    if effect.path:
        all_treated_means, none_treated_means = map(effect.path, series.counterfactual_shares)
    else:
        all_treated_means = none_treated_means = np.full(len(series), np.nan)
    direct = effect.direct
    return {
        **get_numeric_columns(effect.total),
        "treated_share": series.share,
        "observed": series.mean,
        "all_treated": all_treated_means,
        "none_treated": none_treated_means,
        **_build_lift_columns(series, effect, none_treated_means),
        "direct": direct.estimate[0] if direct else np.nan,
        "direct_low": direct.conf_low[0] if direct else np.nan,
        "direct_high": direct.conf_high[0] if direct else np.nan,
    }


def _build_lift_columns(series: Series, effect: Effect, none_treated_means: Floats) -> dict[str, Any]:
    """Return the total effect relative to the untreated mean, which is defined only for positive means.

    Its interval spans every ratio of a value in the effect's interval to one in the untreated mean's.
    """
    columns: dict[str, Any] = dict.fromkeys(["lift", "lift_low", "lift_high"], np.nan)
    if not (series.mean > 0).all():
        return columns
    total = effect.total
    columns["lift"] = np.where(
        none_treated_means > 0, safe_divide(total.estimate, none_treated_means), np.nan
    )
    if effect.control is not None:
        control_low, _ = effect.control
        control_limits = np.where(control_low > 0, effect.control, np.nan)
        columns["lift_low"] = np.min(total.conf_low / control_limits, axis=0)
        columns["lift_high"] = np.max(total.conf_high / control_limits, axis=0)
    return columns
