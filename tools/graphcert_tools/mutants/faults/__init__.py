"""The mutants that were written with the suite in view. Each module registers its own."""
