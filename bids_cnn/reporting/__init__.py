"""Self-contained HTML pages, drawn from the result files alone."""
