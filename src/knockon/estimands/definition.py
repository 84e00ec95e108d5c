"""Validation of the estimand options, and the list of estimands that they define."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypedDict

from knockon.data import Network
from knockon.designs import Lottery
from knockon.designs.base import factorize_column
from knockon.errors import InputError
from knockon.estimands.contrasts import AVERAGE_DIRECT, GLOBAL, MIN_PROBABILITY, ON_TREATED, ContrastFactory
from knockon.estimands.estimand import Estimand
from knockon.estimands.population import select_population
from knockon.exposures import Exposure
from knockon.exposures.terms import normalize_keyword
from knockon.numerics.arrays import Bools

MAX_SUBGROUP_COUNT = 50
OBSERVATIONAL_CONTRASTS = (AVERAGE_DIRECT, ON_TREATED)


class EstimandOptions(TypedDict, total=False):
    """The options that define the estimands.

    Attributes:
        exposure: Terms such as "at-least:2" or "any,two-hop", or a function `f(network, treatment)` that
            labels every unit. The default is "any", except that `global` compares whole neighbourhoods or
            groups. "own" assumes that there are no spillovers.
        ignore_own: Whether to omit a unit's own treatment from its exposure.
        contrasts: Names, or linear combinations of exposures such as "d11-d10". By default, every exposure
            is compared with `control`.
        control: The control exposure. By default, the one that units have when nobody is treated.
        population: A condition on baseline columns that restricts the population.
        by: A column. Every contrast is repeated for each of its values.
        min_probability: Trim the units whose probability of any exposure in the contrast is below this.
        overlap: Whether to use overlap weights instead of trimming units.
    """

    exposure: Exposure | None
    ignore_own: bool
    contrasts: Sequence[str] | None
    control: str | None
    population: str | None
    by: str | None
    min_probability: float
    overlap: bool


def define_estimands(
    network: Network,
    lottery: Lottery,
    measured: Bools,
    *,
    exposure: Exposure | None = None,
    ignore_own: bool = False,
    contrasts: Sequence[str] | None = None,
    control: str | None = None,
    population: str | None = None,
    by: str | None = None,
    min_probability: float = MIN_PROBABILITY,
    overlap: bool = False,
) -> list[Estimand]:
    """Define the estimands. They depend on the design, but not on the realized assignment.

    Args:
        network: The units and their ties.
        lottery: The assignment mechanism.
        measured: Mask of the units that have an outcome, shape (N,).
        exposure, ignore_own, contrasts, control, population, by, min_probability, overlap: See
            `EstimandOptions`.

    Returns:
        The contrasts for the whole population, followed by those for each subgroup of `by`.
    """
    if not 0 <= min_probability < 0.5:
        raise InputError(f"`min_probability` must be at least 0 and below 0.5, not {min_probability}.")
    selected = select_population(population, network)
    if not (selected & measured).any():
        raise InputError("No unit in the population has an outcome.")
    if contrasts is not None and (control is not None or not contrasts):
        raise InputError(
            "Give either some `contrasts` or the `control` that all exposures are compared with."
        )
    if isinstance(contrasts, str):
        contrasts = [contrasts]

    if not lottery.has_known_probabilities:
        has_mapping_options = exposure is not None or control is not None or ignore_own
        has_weighting_options = overlap or min_probability not in (0, MIN_PROBABILITY)
        has_other_contrasts = not set(contrasts or ()) <= set(OBSERVATIONAL_CONTRASTS)
        if has_mapping_options or has_weighting_options or has_other_contrasts:
            raise InputError(
                f"Without a randomized design, the only effects available are {AVERAGE_DIRECT} and "
                f"{ON_TREATED}, with no `exposure`, `control`, `overlap` or `min_probability`."
            )
        min_probability = 0
        contrasts = contrasts or OBSERVATIONAL_CONTRASTS

    factory = ContrastFactory(
        network,
        lottery,
        exposure=exposure,
        ignore_own=ignore_own,
        selected=selected,
        measured=measured,
        min_probability=min_probability,
        overlap=overlap,
    )
    if contrasts is None:
        contrasts = factory.list_default_contrasts(control)
    elif ignore_own and GLOBAL in map(normalize_keyword, contrasts):
        raise InputError("The global effect includes that of own treatment, which `ignore_own=True` omits.")
    estimands = [factory.build_estimand(contrast) for contrast in dict.fromkeys(contrasts)]
    _check_weighting_options_apply(estimands, min_probability, overlap)
    if not by:
        return estimands
    return [*estimands, *_iter_subgroup_estimands(estimands, network, by, selected, measured)]


def _check_weighting_options_apply(estimands: list[Estimand], min_probability: float, overlap: bool) -> None:
    """Raise if `overlap` or a non-default `min_probability` changes none of the `estimands`."""
    names = ", ".join(estimand.name for estimand in estimands)
    if overlap and not any(estimand.overlap for estimand in estimands):
        raise InputError(f"`overlap` does not apply to {names}, whose population is fixed.")
    if min_probability in (0, MIN_PROBABILITY):
        return
    if not any(
        estimand.trimming_threshold and estimand.trimming_threshold == estimand.min_probability
        for estimand in estimands
    ):
        reason = "`overlap` trims no unit" if overlap else "only a value below 1 / units has an effect there"
        raise InputError(f"`min_probability={min_probability:g}` does not apply to {names}: {reason}.")


def _iter_subgroup_estimands(
    estimands: list[Estimand], network: Network, by: str, selected: Bools, measured: Bools
) -> Iterator[Estimand]:
    """Yield the `estimands` restricted to each value of the column `by`, in the order of the values."""
    column_name = network.resolve_input_column(by)
    values = network.get_column(column_name)
    codes, levels = factorize_column(network, column_name, selected & values.notna().to_numpy())
    value_by_code = values[measured].groupby(codes[measured]).first()
    # The code -1 marks the units that are not selected or have no value.
    value_by_code = value_by_code.drop(-1, errors="ignore").sort_values()
    if len(value_by_code) > MAX_SUBGROUP_COUNT:
        raise InputError(
            f"Column {column_name!r} makes {len(value_by_code):,} subgroups, and the limit for `by` is "
            f"{MAX_SUBGROUP_COUNT}."
        )
    for code in value_by_code.index:
        subgroup = f"{values.name}={levels[code]}"
        is_member = codes == code
        for estimand in estimands:
            yield replace(
                estimand,
                name=f"{estimand.name}[{subgroup}]",
                meaning=f"{estimand.meaning}, for {subgroup}",
                selected=is_member,
                subgroup=subgroup,
            )
