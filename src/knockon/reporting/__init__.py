"""Results as frames, text, JSON, LaTeX, HTML and plots."""
