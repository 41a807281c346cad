"""The checks that cases can ask for. Every module here is searched for `Check` classes."""
