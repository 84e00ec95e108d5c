"""Comparing a twin's true effects with the design-based estimates on its training data."""

from knockon.twins.agreement.comparison import estimate_unadjusted, measure_agreement
from knockon.twins.agreement.result import Agreement
from knockon.twins.agreement.revision import revise_selection

__all__ = ["Agreement", "estimate_unadjusted", "measure_agreement", "revise_selection"]
