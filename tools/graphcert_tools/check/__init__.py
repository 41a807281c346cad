"""Turns a user's own model into cases."""
