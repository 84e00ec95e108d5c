"""The bundled synthetic school."""

from dataclasses import replace
from importlib import resources

from knockon.data import Experiment
from knockon.io.experiment_reader import read_experiment

PROVENANCE = (
    "These data are synthetic. The classes were drawn from a twin of the laptop study in Lima by Beuermann, "
    "Cristia, Cueto, Malamud and Cruz-Aguayo (2015, AEJ: Applied 7(2), 53-80). The effects were planted: "
    "winning a laptop adds 45 minutes of computer use a day, and having a friend who won adds 60. "
    "They are not that study's findings."
)


def read_example() -> Experiment:
    """Return a small synthetic school with a known spillover, completely randomized within each class.

    Example:
        >>> import knockon as ko
        >>> design = ko.designs.Complete(block="class", eligible="entered")
        >>> len(ko.estimate(ko.read_example(), design).tidy())
        30
    """
    with resources.as_file(resources.files(__name__)) as directory:
        experiment = read_experiment(
            directory / "pupils.csv",
            directory / "friends.csv",
            group="class",
            treatment="won",
            outcome="minutes",
            covariates=["age", "male", "past_minutes"],
        )
    return replace(experiment, notes=(PROVENANCE,))
