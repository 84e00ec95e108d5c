"""Parallel execution, progress bars and atomic output files."""
