"""The mutants that were written without sight of the suite. Their names start with `blind/`."""
