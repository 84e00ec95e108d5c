"""Generative models of real data: units, edges given units, treatment, and outcomes given all three."""

from knockon.twins.fitting import fit
from knockon.twins.twin import Twin, load

__all__ = ["Twin", "fit", "load"]
