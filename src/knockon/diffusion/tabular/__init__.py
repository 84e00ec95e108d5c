"""Diffusion models for the rows of a table."""
