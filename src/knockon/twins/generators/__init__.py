"""The generative models that a twin can use, and their registry."""
