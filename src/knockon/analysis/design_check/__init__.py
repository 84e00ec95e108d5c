"""Testing the data against the stated design."""
