"""Each command reads its options, calls the public function of the same name, and prints the result."""
