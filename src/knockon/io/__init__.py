"""Readers that build experiments, panels and assignments from users' files and frames."""
