"""Adapters for engines that we did not write. Each module imports only its own engine."""
