"""The generators by name.

All factorize the joint distribution in the same way, so a comparison isolates the component that differs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from knockon.diffusion.tabular.model import TableDiffusion
from knockon.errors import InputError
from knockon.numerics.arrays import Floats
from knockon.twins.encoding.marginal import Marginal
from knockon.twins.generators.ddpm import DdpmRows
from knockon.twins.generators.trees import Trees
from knockon.twins.generators.wgan import Wgan

# The row models that a twin file can store.
type StoredRowModel = TableDiffusion | DdpmRows | Wgan | Trees


@dataclass(frozen=True)
class GeneratorSpec:
    """The model classes that make up a twin.

    Attributes:
        row_model_class: The class of the models of the units and of the outcomes.
        fit_marginal: Fits the map between a column's values and the normal scores that the row model learns.
        edge_model_kind: The kind of edge model.
    """

    row_model_class: type[StoredRowModel] = TableDiffusion
    fit_marginal: Callable[[Floats], Marginal] = Marginal.fit
    edge_model_kind: Literal["diffusion", "blocks", "subsamples"] = "diffusion"

    @property
    def uses_calibration(self) -> bool:
        """Whether knockon's corrections, such as the calibration of effects, apply to the row model."""
        return self.row_model_class is TableDiffusion


DEFAULT_GENERATOR = GeneratorSpec()
TABLE_GENERATORS = {
    "diffusion": DEFAULT_GENERATOR,
    "ddpm": GeneratorSpec(row_model_class=DdpmRows, fit_marginal=Marginal.fit_linear),
    "wgan": GeneratorSpec(row_model_class=Wgan, fit_marginal=Marginal.fit_linear),
    "trees": GeneratorSpec(row_model_class=Trees),
}
NETWORK_GENERATORS = {
    "diffusion": DEFAULT_GENERATOR,
    "ddpm": GeneratorSpec(edge_model_kind="subsamples"),
    "blocks": GeneratorSpec(edge_model_kind="blocks"),
}


def choose_generator(name: str, has_ties: bool) -> GeneratorSpec:
    """Return the generator called `name`, or raise InputError if there is none for this kind of data."""
    generators = NETWORK_GENERATORS if has_ties else TABLE_GENERATORS
    if name not in generators:
        data_kind = "data with ties" if has_ties else "tables without ties"
        raise InputError(
            f"There is no generator {name!r} for {data_kind}. Choose from {', '.join(generators)}."
        )
    return generators[name]
