"""Recompute: what is rerun, that it is the same, and that it saves memory."""
