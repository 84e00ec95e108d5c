# The public names. `lazy_loader` reads this file, and imports each name on its first use.

from . import designs as designs, estimators as estimators, rollouts as rollouts, worlds as worlds
from .analysis.assign import Assignment as Assignment, assign as assign
from .analysis.estimate import Estimates as Estimates, estimate as estimate
from .analysis.randomization_test import (
    RandomizationTest as RandomizationTest,
    randomization_test as randomization_test,
)
from .analysis.regress import Regressions as Regressions, regress as regress
from .checks import Check as Check, check as check
from .data import Experiment as Experiment, Network as Network
from .data.panel import Panel as Panel
from .datasets.example import read_example as read_example
from .datasets.paluck import read_paluck as read_paluck
from .errors import DesignError as DesignError, InputError as InputError
from .io.experiment_reader import read_experiment as read_experiment
from .io.panel_reader import read_panel as read_panel
from .rollouts import Rollout as Rollout, rollout as rollout
from .studies.compare import Comparison as Comparison, compare as compare
from .studies.plan import Plan as Plan, plan as plan
from .studies.rivals import Rivals as Rivals, rivals as rivals
from .studies.study import Study as Study, demo as demo, study as study
from .twins import Twin as Twin, fit as fit, load as load
from .worlds import Sample as Sample, sample as sample
