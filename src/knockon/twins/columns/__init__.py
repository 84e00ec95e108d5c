"""Choosing which columns a twin learns, and in what role."""
