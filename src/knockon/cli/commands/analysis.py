"""The commands that analyse or randomize a real experiment."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import knockon as ko
from knockon.cli.app import app
from knockon.cli.options.data import DataOptions, PanelOptions, list_columns
from knockon.cli.options.design import DesignOptions
from knockon.cli.options.estimation import EstimationOptions, PopulationOptions
from knockon.cli.options.run import OptionalOutputPath, OutputPath, RunOptions
from knockon.cli.parsing import parse_floats, parse_names
from knockon.errors import InputError

CheckFlag = Annotated[bool, Parameter(negative="--no-check", group="Design")]


@app.command(sort_key=2)
def estimate(
    units: Path,
    /,
    *,
    check: CheckFlag = True,
    data: DataOptions = DataOptions(),
    design: DesignOptions = DesignOptions(),
    analysis: EstimationOptions = EstimationOptions(),
    run: RunOptions = RunOptions(),
) -> None:
    """Estimate direct and spillover effects from a real experiment.

    Args:
        units: A file with a row for each unit: CSV, Excel, Stata, SPSS, R or Parquet.
        check: Whether to stop if the data contradict the design, rather than only say so.
    """
    experiment = data.read_experiment(units)
    stated_design = design.build_design(data.layout, list_columns(experiment))
    run.print_result(ko.estimate(experiment, stated_design, check=check, **analysis.to_keywords(data)))


@app.command(sort_key=2.1)
def regress(
    units: Path,
    /,
    *,
    cluster_errors: str | None = None,
    adjust: Literal["expected", "degree", "none"] = "expected",
    check: CheckFlag = True,
    data: DataOptions = DataOptions(),
    design: DesignOptions = DesignOptions(),
    selection: PopulationOptions = PopulationOptions(),
    run: RunOptions = RunOptions(),
) -> None:
    """Tabulate regressions with block fixed effects and clustered errors, and covariate balance.

    Args:
        units: A file with a row for each unit: CSV, Excel, Stata, SPSS, R or Parquet.
        cluster_errors: The column to cluster errors by. By default the design's clusters, or the groups.
        adjust: Control for each term's expected value under the design, for the number of eligible
            neighbours, or for neither.
        check: Whether to stop if the data contradict the design, rather than only say so.
    """
    experiment = data.read_experiment(units)
    stated_design = design.build_design(data.layout, list_columns(experiment), models_blocks=True)
    keywords = selection.to_keywords(data)
    result = ko.regress(
        experiment, stated_design, cluster=cluster_errors, adjust=adjust, check=check, **keywords
    )
    run.print_result(result)


@app.command(sort_key=2.2)
def randomization_test(
    units: Path,
    /,
    *,
    reps: int = 2000,
    data: DataOptions = DataOptions(),
    design: DesignOptions = DesignOptions(),
    selection: PopulationOptions = PopulationOptions(),
    run: RunOptions = RunOptions(),
) -> None:
    """Test exactly whether there is any spillover.

    Args:
        units: A file with a row for each unit: CSV, Excel, Stata, SPSS, R or Parquet.
        reps: How many assignments to draw.
    """
    experiment = data.read_experiment(units)
    stated_design = design.build_design(data.layout, list_columns(experiment))
    keywords = selection.to_keywords(data)
    run.print_result(ko.randomization_test(experiment, stated_design, reps=reps, rng=run.seed, **keywords))


@app.command(sort_key=2.3)
def rollout(
    panel: Path,
    /,
    *,
    method: str = "auto",
    season: int | None = None,
    shares: str | None = None,
    output: OptionalOutputPath = None,
    data: PanelOptions = PanelOptions(),
    run: RunOptions = RunOptions(),
) -> None:
    """Estimate the total effect of a staged roll-out in every period. The network need not be known.

    Args:
        panel: A file with a row for each unit and period, or with a summary of each period.
        method: Some of auto, fo-cmp, ho-cmp, difference-in-means, horvitz-thompson, polyfit and event-study.
        season: For auto, the periods in a cycle, or 0 for none.
            By default as the dates or the data suggest.
        shares: The probability of treatment in each period or equal stage, as 0.1,0.5. The data are checked
            against them, and horvitz-thompson weights by them.
        output: A directory for rollout.json and a plot, rollout.svg.
    """
    if output:
        ko.Rollout.check_output_path(output)
    observed = data.read_panel(panel)
    ties = data.read_ties(panel)
    if ties:
        observed = replace(observed, notes=(*observed.notes, *ties.notes))
    result = ko.rollout(
        observed,
        method=parse_names(method) or [],
        season=season,
        shares=parse_floats(shares, "--shares"),
        edges=ties.edges() if ties else None,
        ties=data.ties,
    )
    if output:
        result.save(output)
    run.print_result(result, output)


@app.command(sort_key=6)
def assign(
    units: Path,
    /,
    *,
    output: OutputPath,
    data: DataOptions = DataOptions(),
    design: DesignOptions = DesignOptions(),
    run: RunOptions = RunOptions(),
) -> None:
    """Randomize real units once, and list their clusters if the design has any.

    Args:
        units: A file with a row for each unit: CSV, Excel, Stata, SPSS, R or Parquet.
        output: The directory for assignment.csv.
    """
    if data.covariates:
        raise InputError(
            "assign does not balance on --covariates. To randomize within a column, use --block."
        )
    ko.Assignment.check_output_path(output)
    experiment = data.read_experiment(units)
    result = ko.assign(experiment, design.build_design(columns=list_columns(experiment)), rng=run.seed)
    result.save(output)
    run.print_result(result, output)
