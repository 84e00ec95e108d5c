"""The groups of options that commands share. An attribute's docstring is its help text."""
