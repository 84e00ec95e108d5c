import ast
import re

import pytest

from knockon.cli.flags import substitute_flags
from tests.support.paths import REPOSITORY_ROOT


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give `cluster_size`.", "Give --cluster-size."),
        ("`p=0.5` and `rng`", "--p 0.5 and --seed"),
        ("`estimators=['hajek', 'wls']`", "--estimators hajek,wls"),
        ("`design=GraphCluster(...)`", "--design graph-cluster"),
        ("`block='my block', eligible='a'`", "--block 'my block' --eligible a"),
        ("`TwoStage(block='district')`", "--cluster-block district"),
        ('`TwoStage(inner=Complete(block="pupil\'s sex"))`', "--block 'pupil'\"'\"'s sex'"),
        ("`GraphCluster(size=...)` must be at least 2.", "--cluster-size must be at least 2."),
        ("Each cluster's `arm`, or a unit's `p`.", "Each cluster's --arm, or a unit's --p."),
    ],
)
def test_substitute_flags_replaces_marked_parameters(message, expected):
    assert substitute_flags(message) == expected


@pytest.mark.parametrize("message", ["Run `estimate`.", "There is no column '`p`'.", "`p=(` is no Python."])
def test_substitute_flags_keeps_other_text(message):
    assert substitute_flags(message) == message


def test_library_strings_name_no_flag():
    package = REPOSITORY_ROOT / "src/knockon"
    strings = [
        (path.name, node.value)
        for path in package.rglob("*.py")
        if not path.is_relative_to(package / "cli")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    assert len(strings) > 1000
    assert [item for item in strings if re.search(r"(^|\s)--[a-z]+(?![a-z-]*--)", item[1])] == []
