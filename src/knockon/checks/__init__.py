"""Comparing a twin with real data, to measure its fidelity and its disclosure risk."""

from knockon.checks.evaluation import check
from knockon.checks.result import Check

__all__ = ["Check", "check"]
