import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest

import knockon as ko
from tests.support.command_line import (
    COMPARE_KEYS,
    DATA_ARGUMENTS,
    DESIGN_ARGUMENTS,
    ESTIMATE_KEYS,
)


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = set()
        self.links = []
        self.text = ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_fit_sample_and_compare_commands_read_each_others_output(run_command, minimal_training):
    assert (
        "Covariates: age, male, past_minutes."
        in run_command(f"fit {DATA_ARGUMENTS} -o mine.safetensors --seed 0").err
    )
    truth = run_command(
        f"sample mine.safetensors -o out --groups 12 --size 20 {DESIGN_ARGUMENTS} --p 0.25 --json"
    ).out
    assert json.loads(truth) == json.loads(Path("out/truth.json").read_text())
    assert len(pd.read_csv("out/units.csv")) == 240
    run_command(
        f"estimate out/units.csv --edges out/edges.csv --treatment won --outcome minutes "
        f"{DESIGN_ARGUMENTS} --p 0.25"
    )

    rows = json.loads(
        run_command(f"compare mine.safetensors {DESIGN_ARGUMENTS} --groups 5 --reps 20 --json").out
    )
    assert len(rows) == 30
    assert set(rows[0]) >= COMPARE_KEYS


@pytest.mark.slow
@pytest.mark.parametrize(
    "network", ["--size 200", "--edges edges.csv", "--edges edges.csv --units units.csv", "twin --groups 4"]
)
def test_compare_command_dilated_world_accepts_any_network(run_command, network):
    rows = json.loads(
        run_command(f"compare {network} --world dilated --design bernoulli --p 0.3 --reps 20 --json").out
    )
    assert all(row["truth"] > 0 for row in rows)


def test_study_command_writes_self_contained_report_with_escaped_labels(run_command, minimal_training):
    label = r"<script>$\x$&"
    Path("units.csv").write_text(Path("units.csv").read_text().replace("minutes\n", label + "\n", 1))
    command_line = (
        f"study {DATA_ARGUMENTS.replace('minutes', label)} {DESIGN_ARGUMENTS} "
        f"--reps 40 --population age>8 -o out --json"
    )
    rows = json.loads(run_command(command_line).out)

    assert rows == json.loads(Path("out/compare.json").read_text())
    assert set(json.loads(Path("out/estimate.json").read_text())[0]) >= ESTIMATE_KEYS
    assert ko.load("out/twin.safetensors").group_count == 36
    page = ParsedPage(Path("out/report.html").read_text())
    assert "script" not in page.tags
    assert label in page.text
    assert len(page.links) == 4
    assert all(link.startswith("data:image/svg") for link in page.links)
    assert "7 real groups were held out" in page.text
    assert "None of these units is real" in page.text
    assert "The twin's true effects lie within" in page.text


def test_study_command_accepts_single_network_or_table(run_command, minimal_training):
    sample = ko.sample(ko.worlds.Dilated(), ko.designs.Bernoulli(0.3), size=300, rng=0)
    sample.save("one")
    for edges in ("--edges one/edges.csv", ""):
        flag = "--show-real-networks" if edges else ""
        run_command(f"study one/units.csv {edges} {flag} --design bernoulli --p 0.3 --reps 20 -o out")
        page = ParsedPage(Path("out/report.html").read_text())
        assert "too few groups to hold any out" in page.text
        assert len(page.links) == 3 + bool(edges)
        assert ("Share it only as you would the data" in page.text) == bool(edges)


@pytest.mark.slow
def test_demo_command_covers_planted_effects(run_command):
    assert run_command("demo -o out --seed 0").out.startswith("Use ")
    rows = pd.read_json("out/estimate.json").query("estimator == 'wls'").set_index("contrast")
    for contrast, planted in {"spillover": 60, "direct": 45, "both": 105}.items():
        assert rows.conf_low[contrast] < planted < rows.conf_high[contrast]
    assert re.search("synthetic.*Beuermann.*planted", Path("out/report.html").read_text())
