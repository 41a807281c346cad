"""Small, self-contained problems that the passes reduce to. Nothing here knows any op."""
