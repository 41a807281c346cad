"""The table of patterns, by the operators that they start from."""
