"""Loads the pytest plugin only for graphcert's own suite."""
