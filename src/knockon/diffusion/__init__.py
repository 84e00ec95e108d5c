"""Diffusion models for tables and graphs. This package does not depend on experiments.

Time t runs from 0, the data, to 1, pure noise. The two models share the network layers, the training loop
and the sampling loop. They differ in the forward process, which adds Gaussian noise to a table's rows and
deletes a graph's edges.
"""
