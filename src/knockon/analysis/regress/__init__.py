"""Regression tables with block fixed effects, clustered errors and covariate balance."""

from knockon.analysis.regress.api import regress
from knockon.analysis.regress.result import Regressions

__all__ = ["Regressions", "regress"]
