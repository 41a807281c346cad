"""Random graphs and requests, judged like any other case."""
