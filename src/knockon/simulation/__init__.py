"""The simulation engine: scenarios, replications, metrics and the selection of an estimator."""
