"""The design check's error messages: what was found, and what to do about it."""

from knockon.analysis.design_check.baseline import Balance
from knockon.analysis.design_check.counts import TREATED_UNITS
from knockon.analysis.design_check.evidence import Evidence
from knockon.analysis.design_check.remedies import Arguments
from knockon.analysis.design_check.repeated_rows import Repeats
from knockon.designs.base import Lottery

NO_REMEDY_ADVICE = (
    "Estimates that rely on it would be biased. Treatment may have been assigned within other blocks, by "
    "cluster or among fewer units, or units may be missing from the table. `block`, `cluster` and `eligible` "
    "each take one column, so combine columns where several apply."
)
# The remedies that are nested arguments of `TwoStage`.
TWO_STAGE_TEMPLATES = {
    "cluster_block": "TwoStage(block={!r})",
    "inner_block": "TwoStage(inner=Complete(block={!r}))",
    "inner_cluster": "TwoStage(inner=Cluster(cluster={!r}))",
}


def explain_repeats(repeats: Repeats, lottery: Lottery) -> str:
    message = (
        f"Rows repeat under column {repeats.column!r}: {repeats.row_count:,} rows have the id of an earlier "
        f"one, such as {repeats.example_id!r}, and resemble it. Each would count as a separate unit. Keep "
        "one row for each unit, with the mean outcome of repeated visits"
    )
    if lottery.has_known_probabilities and lottery.clusters is None:
        design = _format_arguments({"design": "Cluster", "cluster": repeats.column})
        return f"{message}, or give {design} if a unit's rows share one treatment."
    return f"{message}."


def explain_contradiction(evidence: Evidence, remedy: Arguments | None) -> str:
    """Describe the failed tests, and advise the `remedy` if there is one."""
    column_findings = _describe_columns(evidence, remedy)
    failed_counts = evidence.failed_counts
    shows_count = not failed_counts.empty and not (remedy and column_findings)
    sentences = [f"The data contradict the stated design ({evidence.lottery.describe()}).", *column_findings]
    if shows_count:
        worst = failed_counts.loc[failed_counts.p_value.idxmin()]
        sentences.append(
            f"There are {worst.observed:,.0f} {worst.statistic}, where that design gives "
            f"{worst.expected:,.0f} with a standard deviation of {worst.sd:,.1f}."
        )
    if remedy:
        sentences.append(
            f"The data fit {_format_arguments(remedy)}. Give that if it describes the assignment."
        )
        if (
            evidence.design.assigns_individually
            and column_findings
            and "block" in remedy
            and "cluster" not in remedy
        ):
            sentences.append("If the blocks' shares were randomized, give `design=TwoStage(...)` with `arm`.")
    else:
        sentences.append(NO_REMEDY_ADVICE)
    if column_findings:
        sentences.append("Remove a column that results from treatment.")
    has_ties = evidence.experiment.network.nominations.nnz > 0
    if shows_count and has_ties and TREATED_UNITS not in set(failed_counts.statistic):
        sentences.append("If the ties were recorded after treatment, use earlier ones.")
    return " ".join(sentences)


def _describe_columns(evidence: Evidence, remedy: Arguments | None) -> list[str]:
    """Describe the first eligibility column and the first grouping that failed, among the `remedy`'s."""
    eligibility_columns = list(evidence.eligibility_masks)
    groupings = evidence.failed_groupings
    if remedy:
        eligibility_columns = [column for column in eligibility_columns if column in remedy.values()]
        groupings = [columns for columns in groupings if columns[0] in remedy.values()]
    sentences = []
    if eligibility_columns:
        sentences.append(f"No unit was treated unless {eligibility_columns[0]!r} is yes.")
    if groupings:
        names = " and ".join(map(repr, groupings[0]))
        sentences.append(f"The treated share varies with {names} more than that design allows.")
    return sentences


def explain_imbalance(evidence: Evidence, failures: list[Balance]) -> str:
    """Describe the baseline columns that failed. `failures` begins with the most significant."""
    worst, *others = failures
    experiment = evidence.experiment
    parameters = []
    if worst.column in (experiment.covariates or ()):
        parameters.append("`covariates`")
    if worst.is_selector:
        parameters.append("`population` or `by`")
    has_missing_cells = experiment.network.get_column(worst.column).hasnans
    subject = "its values or its missing cells are" if has_missing_cells else "it is"
    message = (
        f"Column {worst.column!r} contradicts the stated design ({evidence.lottery.describe()}): {subject} "
        f"associated with {worst.statistic} beyond chance (p < {max(2 * worst.p_value, 1e-16):.0e}). If "
        f"treatment can affect it, remove it from {' and from '.join(parameters)}. If it precedes treatment, "
        "the assignment depended on it, and the design must say so, as with `block` or `eligible`."
    )
    if others:
        message += f" The same holds for {', '.join(repr(balance.column) for balance in others)}."
    return message


def _format_arguments(arguments: Arguments) -> str:
    """Return `arguments` as marked Python source, such as `design=Cluster(cluster='school')` without `p`."""
    values = {name: value for name, value in arguments.items() if value}
    design_name = values.pop("design", None)
    nested = [
        template.format(values.pop(name)) for name, template in TWO_STAGE_TEMPLATES.items() if name in values
    ]
    keywords = ", ".join(f"{name}={value!r}" for name, value in values.items())
    if design_name:
        keywords = f"design={design_name}({keywords})"
    text = " and ".join(f"`{code}`" for code in [keywords, *nested] if code) or "the same design"
    omitted = " or ".join(f"`{name}`" for name, value in arguments.items() if value is None)
    return f"{text} without {omitted}" if omitted else text
