"""The operations on a real experiment: assign, estimate, regress and test."""
