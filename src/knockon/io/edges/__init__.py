"""Reading ties in any layout, and aligning them with the units."""
