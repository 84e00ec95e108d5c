"""The model of the outcomes, given the units, the edges and the treatment. See `model.fit_outcome_model`."""
