"""Reading a table of units: its ids, column roles, missing codes and joins."""
