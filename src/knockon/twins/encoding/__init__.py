"""Encoding a table's columns for the generative models, and decoding their samples."""
