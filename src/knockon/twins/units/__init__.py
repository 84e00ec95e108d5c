"""The model of the units' covariates."""
