"""A discrete diffusion model for the edges of a graph.

`model` is the entry point. `features` describes a partial graph, `denoiser` predicts its deleted edges,
`sampler` adds them step by step with `proposal`, and `guidance` corrects those steps to match a real graph.
Shapes use N for nodes, G for groups and P for pairs of nodes.
"""
