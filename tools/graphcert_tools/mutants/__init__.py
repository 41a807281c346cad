"""Backends with one planted fault each, which measure what the suite and the fuzzer notice."""
