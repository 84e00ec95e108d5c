"""The commands that rerun an experiment on a twin or a formula world."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import knockon as ko
from knockon.cli.app import app
from knockon.cli.options.data import DataOptions, list_columns
from knockon.cli.options.design import UNIT_LEVEL_OPTIONS, DesignOptions
from knockon.cli.options.estimation import EstimationOptions
from knockon.cli.options.run import OptionalOutputPath, OutputPath, RunOptions
from knockon.cli.options.schedule import ScheduleOptions
from knockon.cli.options.worlds import ScenarioOptions, SizeOptions, WorldOptions
from knockon.cli.parsing import parse_floats, parse_mix, parse_names
from knockon.errors import InputError


@app.command(sort_key=0)
def demo(
    *,
    output: OutputPath = Path("knockon-demo"),
    reps: int = 2000,
    show_real_networks: bool = False,
    run: RunOptions = RunOptions(),
) -> None:
    """Run a whole study on the bundled synthetic school.

    Args:
        output: The directory for the report and its data.
        reps: How many times to rerun the experiment.
        show_real_networks: Draw a few real groups in the report, which then discloses their units' ties,
            treatments and outcomes.
    """
    ko.Study.check_output_path(output)
    result = ko.demo(reps=reps, show_real_networks=show_real_networks, rng=run.seed, jobs=run.jobs)
    result.save(output)
    run.print_result(result, output / "report.html")


@app.command(sort_key=1)
def study(
    units: Path,
    /,
    *,
    output: OutputPath,
    reps: int = 2000,
    show_real_networks: bool = False,
    data: DataOptions = DataOptions(),
    design: DesignOptions = DesignOptions(),
    analysis: EstimationOptions = EstimationOptions(),
    run: RunOptions = RunOptions(),
) -> None:
    """Fit a twin, check it, compare the estimators on it, estimate, and write a report.

    Args:
        units: A file with a row for each unit: CSV, Excel, Stata, SPSS, R or Parquet.
        output: The directory for report.html, compare.json, estimate.json and twin.safetensors.
        reps: How many times to rerun the experiment.
        show_real_networks: Draw a few real groups in the report, which then discloses their units' ties,
            treatments and outcomes.
    """
    ko.Study.check_output_path(output)
    experiment = data.read_experiment(units)
    design, scheduler_address = design.split_scheduler_address()
    stated_design = design.build_design(data.layout, list_columns(experiment), models_blocks=True)
    result = ko.study(
        experiment,
        stated_design,
        reps=reps,
        show_real_networks=show_real_networks,
        rng=run.seed,
        jobs=run.jobs,
        cluster=scheduler_address,
        **analysis.to_keywords(data),
    )
    result.save(output)
    run.print_result(result, output / "report.html")


@app.command(sort_key=5)
def compare(
    *twins: Path,
    reps: int = 2000,
    populations: int = 10,
    refits: Annotated[bool, Parameter(negative="--no-refits")] = True,
    output: OptionalOutputPath = None,
    worlds: WorldOptions = WorldOptions(),
    scenarios: ScenarioOptions = ScenarioOptions(),
    data: DataOptions = DataOptions(),
    design: DesignOptions = DesignOptions(),
    schedule: ScheduleOptions = ScheduleOptions(),
    analysis: EstimationOptions = EstimationOptions(),
    run: RunOptions = RunOptions(),
) -> None:
    """Rerun an experiment on a twin or a formula world, and recommend an estimator.

    Every combination of twins, --design A,B, --p A,B and the options under Scenarios is a scenario.

    Args:
        twins: Files that fit or study wrote. Without a design, a table's assigns treatment as it learned to.
        reps: How many times to rerun the experiment in each scenario.
        populations: How many populations to draw and share the replications among.
        refits: Whether to try the recommendation on a twin's refits too.
        output: A directory for compare.json and compare.svg. An interrupted command resumes from it.
    """
    if output:
        ko.Comparison.check_output_path(output)
    world_list = worlds.build_worlds(twins, data)
    first_world = world_list[0]
    design, scheduler_address = design.split_scheduler_address()
    keywords = _build_estimation_keywords(first_world, data, schedule, analysis) | scenarios.to_keywords()
    keywords |= {"rng": run.seed, "jobs": run.jobs, "cluster": scheduler_address, "resume": output}
    designs: list[Any] | None = None
    if isinstance(first_world, ko.worlds.Dynamics):
        designs = schedule.build_schedules(design)
    elif design.is_given or not first_world.is_table:
        columns = [name for world in world_list for name in list_columns(world)]
        designs = design.build_designs(data.layout, columns)
    result = ko.compare(world_list, designs, reps=reps, populations=populations, refits=refits, **keywords)
    if output:
        result.save(output)
    run.print_result(result, output)


@app.command(sort_key=5.1)
def plan(
    twin: Path | None = None,
    /,
    *,
    power: float = 0.8,
    cap: float | None = None,
    mix: str | None = None,
    missing_ties: float = 0,
    reps: int | None = None,
    populations: int | None = None,
    output: OptionalOutputPath = None,
    worlds: WorldOptions = WorldOptions(),
    sizes: SizeOptions = SizeOptions(),
    data: DataOptions = DataOptions(),
    design: DesignOptions = DesignOptions(),
    schedule: ScheduleOptions = ScheduleOptions(),
    analysis: EstimationOptions = EstimationOptions(),
    run: RunOptions = RunOptions(),
) -> None:
    """Compare designs, treated shares and sizes by their power and error for the global effect.

    By default it tries all the designs that suit the world. --design A,B and --p A,B choose among them.

    Args:
        twin: A file that fit or study wrote. Without one, give --world, or --edges and an assumed effect.
        power: The target power.
        cap: For a roll-out, the greatest share that may be treated at once. The default schedules reach 0.5.
        mix: The groups' demographic mix, as in sample.
        missing_ties: The share of ties that the analyst will not know of.
        reps: How many times to run each design; by default 500, or 100 for a roll-out.
        populations: How many populations to share those among; by default 5 to 100.
        output: A directory for plan.json and the curves, plan.svg. An interrupted command resumes from it.
    """
    if output:
        ko.Plan.check_output_path(output)
    world, *other_worlds = worlds.build_worlds([twin] if twin else [], data)
    if other_worlds:
        raise InputError("A plan takes one --world.")
    design, scheduler_address = design.split_scheduler_address()
    keywords = _build_estimation_keywords(world, data, schedule, analysis) | sizes.to_keywords()
    keywords |= {"rng": run.seed, "jobs": run.jobs, "cluster": scheduler_address, "resume": output}
    designs: list[Any] | None
    if isinstance(world, ko.worlds.Dynamics):
        if design.is_given and not (design.shares or design.p):
            raise InputError("Schedules of your own need --shares.")
        designs = schedule.build_schedules(design) if design.is_given else None
        keywords |= {"periods": schedule.periods, "baseline": schedule.baseline}
    elif design.given_options <= UNIT_LEVEL_OPTIONS:
        designs = parse_names(design.design)
        keywords |= {"p": parse_floats(design.p, "--p"), "block": design.block, "eligible": design.eligible}
    else:
        designs = design.build_designs(columns=list_columns(world))
    keywords |= {"mix": parse_mix(mix), "populations": populations}
    result = ko.plan(world, designs, power=power, cap=cap, missing_ties=missing_ties, reps=reps, **keywords)
    if output:
        result.save(output)
    run.print_result(result, output)


def _build_estimation_keywords(
    world: object, data: DataOptions, schedule: ScheduleOptions, analysis: EstimationOptions
) -> dict[str, Any]:
    """Return the estimation keywords of `compare` and `plan`. A roll-out gets only those that were given."""
    keywords = analysis.to_keywords(data)
    if isinstance(world, ko.worlds.Dynamics):
        defaults = EstimationOptions().to_keywords(data)
        keywords = {name: value for name, value in keywords.items() if value != defaults[name]}
    elif schedule != ScheduleOptions():
        raise InputError("The options of a roll-out need a --world with dynamics, such as linear.")
    return keywords | {"season": schedule.season, "covariates": parse_names(data.covariates)}
