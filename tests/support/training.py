"""Short training, for tests and benchmarks that do not depend on the quality of the neural networks."""

from dataclasses import replace

from knockon.twins.generators.conditional import TRAINING_CONFIG
from knockon.twins.units.model import UNIT_TRAINING_CONFIG

MINIMAL_SETTINGS = {
    "diffusion.graph.model.TRAINING_STEP_COUNT": 40,
    "diffusion.graph.model.SAMPLING_STEP_COUNT": 6,
    "diffusion.graph.model.CORRUPTION_COUNT": 4,
    "diffusion.tabular.model.MARGINAL_SAMPLE_SIZE": 4000,
    "diffusion.tabular.model.HELD_OUT_BATCH_SIZE": 512,
    "twins.edges.model.MAX_GUIDANCE_COPY_COUNT": 1,
    "twins.generators.conditional.TRAINING_CONFIG": replace(TRAINING_CONFIG, training_step_count=120),
    "twins.outcomes.calibration_sample.CALIBRATION_UNIT_COUNT": 3000,
    "twins.outcomes.model.CALIBRATION_SCORE_COUNT": 30_000,
    "twins.treatment.TRAINING_STEP_COUNT": 60,
    "twins.units.model.UNIT_TRAINING_CONFIG": replace(UNIT_TRAINING_CONFIG, training_step_count=60),
}


def use_minimal_training(monkeypatch):
    for name, value in MINIMAL_SETTINGS.items():
        monkeypatch.setattr(f"knockon.{name}", value)
