"""The commands that fit, sample and check twins."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import knockon as ko
from knockon.cli.app import app
from knockon.cli.options.data import DataOptions, list_columns
from knockon.cli.options.design import BlockOptions, DesignOptions
from knockon.cli.options.estimation import ContrastOptions
from knockon.cli.options.run import OptionalOutputPath, OutputPath, RunOptions
from knockon.cli.parsing import parse_mix, parse_names
from knockon.errors import InputError


@app.command(sort_key=3)
def fit(
    units: Path,
    /,
    *,
    output: OutputPath,
    generator: str = "diffusion",
    size: int | None = None,
    data: DataOptions = DataOptions(),
    blocks: BlockOptions = BlockOptions(),
    run: RunOptions = RunOptions(),
) -> None:
    """Learn a twin of the data. Without --covariates it learns all other columns that are not ids.

    Args:
        units: A file with a row for each unit: CSV, Excel, Stata, SPSS, R or Parquet.
        output: The twin's file.
        generator: A rival to the default: ddpm, wgan or trees for a table, and ddpm or blocks with ties.
        size: For ddpm with ties, the number of units in a subsample; by default 20.
    """
    ko.Twin.check_output_path(output)
    twin = ko.fit(
        data.read_experiment(units),
        block=blocks.block,
        eligible=blocks.eligible,
        generator=generator,
        size=size,
        rng=run.seed,
    )
    twin.save(output)
    run.print_result(twin, output)


@app.command(sort_key=4)
def sample(
    twin: Path,
    /,
    *,
    output: OutputPath,
    groups: int | None = None,
    size: int | None = None,
    rows: int | None = None,
    roster: Path | None = None,
    mix: str | None = None,
    design: DesignOptions = DesignOptions(),
    estimands: ContrastOptions = ContrastOptions(),
    run: RunOptions = RunOptions(),
) -> None:
    """Draw synthetic data from a twin. Without a design, treatment is assigned as in the training data.

    Args:
        twin: A file that fit or study wrote.
        output: The directory for units.csv, edges.csv and truth.json.
        groups: The number of groups; by default the training data's.
        size: The number of units in each group; by default they vary as in the training data.
        rows: The number of units in all.
        roster: A file of units, groups and covariates to keep. The rest is generated.
        mix: Each group's shares of some kinds of unit, as girl=0.7,race:black=0.4,age>12=0.5.
    """
    ko.Sample.check_output_path(output)
    model = ko.load(twin)
    stated_design = design.build_design(columns=list_columns(model)) if design.is_given else None
    result = ko.sample(
        model,
        stated_design,
        groups=groups,
        size=size,
        rows=rows,
        roster=roster,
        mix=parse_mix(mix),
        rng=run.seed,
        **estimands.to_keywords(DataOptions()),
    )
    result.save(output)
    run.print_result(result, output)


@app.command(sort_key=4.1)
def check(
    twin: Path,
    units: Path,
    /,
    *,
    train: Path | None = None,
    train_edges: Path | None = None,
    show_real_networks: bool = False,
    output: OptionalOutputPath = None,
    data: DataOptions = DataOptions(),
    run: RunOptions = RunOptions(),
) -> None:
    """Measure a twin's fidelity and privacy, each beside what real data score against real data.

    Args:
        twin: A file that fit or study wrote.
        units: Real units, best of all some that the twin has not seen. Columns default to the twin's names.
        train: The units that it was fitted to. Without them a second twin is fitted, and attacked instead.
        train_edges: Their ties.
        show_real_networks: Draw a few real groups in check.html, which then discloses their units' ties,
            treatments and outcomes.
        output: A directory for check.html, which has the plots, and check.json.
    """
    if output:
        ko.Check.check_output_path(output)
    elif show_real_networks:
        raise InputError("--show-real-networks applies to check.html, so it needs -o.")
    model = ko.load(twin)
    _check_options_apply_to_twin(model, data)
    if bool(train_edges) != bool(train and data.edges):
        raise InputError("With --edges, --train and --train-edges go together.")
    if not data.layout:
        data = _default_to_twin_schema(data, model)
    experiment = data.read_experiment(units)
    unlearned_columns = set(experiment.covariates or ()) - set(list_columns(model))
    if data.covariates and unlearned_columns:
        raise InputError(
            f"The twin did not learn {min(unlearned_columns)!r}, so leave it out of --covariates."
        )
    training_data = replace(data, edges=train_edges).read_experiment(train) if train else None
    result = ko.check(
        model,
        experiment,
        train=training_data,
        show_real_networks=show_real_networks,
        rng=run.seed,
        jobs=run.jobs,
    )
    if output:
        result.save(output)
    run.print_result(result, output and output / "check.html")


def _default_to_twin_schema(data: DataOptions, twin: ko.Twin) -> DataOptions:
    """Fill the column names and the direction of ties that were not given with the twin's."""
    defaults: dict[str, Any] = {
        role: column
        for role, column in twin.schema.column_by_role.items()
        if column != role and not getattr(data, role)
    }
    if (data.edges or data.nominations) and data.ties == "undirected":
        defaults["ties"] = twin.schema.edge_direction
    return replace(data, **defaults)


def _check_options_apply_to_twin(twin: ko.Twin, data: DataOptions) -> None:
    """Raise if a data option names ties, a treatment or an outcome that the twin does not model."""
    from knockon.data.options import check_options_unset

    if twin.is_table:
        check_options_unset("the twin of a table", edges=data.edges, nominations=data.nominations)
    if not twin.assignment_model:
        check_options_unset("a twin without a treatment", treatment=data.treatment)
    if not twin.outcome_model:
        check_options_unset("a twin without an outcome", outcome=data.outcome)


@app.command(sort_key=5.1)
def rivals(
    tables: list[Path],
    /,
    *,
    output: OutputPath,
    generators: str | None = None,
    reps: int = 500,
    data: DataOptions = DataOptions(),
    design: DesignOptions = DesignOptions(),
    run: RunOptions = RunOptions(),
) -> None:
    """Fit several generators to each table, plot them side by side, and rank the estimators on each.

    Args:
        tables: One or more files with one row per unit.
        output: The directory for rivals.html and rivals.json.
        generators: Some of diffusion, ddpm, wgan and trees, as A,B. By default all.
        reps: How many times to rerun each experiment.
    """
    ko.Rivals.check_output_path(output)
    has_unique_stems = len({path.stem for path in tables}) == len(tables)
    experiments = {
        path.stem if has_unique_stems else str(path): data.read_experiment(path) for path in tables
    }
    columns = [name for experiment in experiments.values() for name in list_columns(experiment)]
    stated_design = design.build_design(columns=columns) if design.is_given else None
    result = ko.rivals(
        experiments, stated_design, generators=parse_names(generators), reps=reps, rng=run.seed, jobs=run.jobs
    )
    result.save(output)
    run.print_result(result, output / "rivals.html")
