"""Runs one case on one backend and decides its outcome."""
