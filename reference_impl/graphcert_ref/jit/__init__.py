"""The tuned engine: the same plan and the same formulas, as vectorised, threaded machine code."""
