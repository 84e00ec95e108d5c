"""The default roll-out method: a Bayesian average over models of the time series."""
