"""The bundled example, and readers for published studies."""
