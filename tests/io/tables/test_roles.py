import pytest

import knockon as ko
from tests.support.unit_tables import REFERENCE_EXPERIMENT, REFERENCE_UNITS

# Arm 1 is treated, and arm 2 is the control.
ARM_UNITS = REFERENCE_UNITS.drop(columns="treatment").assign(arm=2 - REFERENCE_UNITS.treatment)


@pytest.mark.parametrize("labels", [("No", "YES"), ("false", "True"), (False, True), ("control", "treated")])
def test_treatment_with_binary_labels_is_parsed(labels):
    treatment = REFERENCE_UNITS.treatment.map(dict(enumerate(labels)))
    experiment = ko.read_experiment(REFERENCE_UNITS.assign(treatment=treatment))
    assert list(experiment.treatment) == list(REFERENCE_EXPERIMENT.treatment)


def test_treatment_with_other_labels_raises_with_suggestion():
    with pytest.raises(ko.InputError, match="`treatment='arm=2'`"):
        ko.read_experiment(ARM_UNITS, treatment="arm")


def test_treatment_with_stated_label_is_parsed_and_keeps_its_encoding():
    experiment = ko.read_experiment(ARM_UNITS, treatment="Arm=1")
    assert list(experiment.treatment) == list(REFERENCE_EXPERIMENT.treatment)
    assert list(experiment.units().arm) == list(ARM_UNITS.arm)
