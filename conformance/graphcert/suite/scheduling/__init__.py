"""The order of steps: legality, constraints, priorities and tightness."""
