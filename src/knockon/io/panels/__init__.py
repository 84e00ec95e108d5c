"""Reading panels: their periods, and partitions of those that exceed memory."""
