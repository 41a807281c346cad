"""From the text of `--backend` to an engine that the judge can use."""
