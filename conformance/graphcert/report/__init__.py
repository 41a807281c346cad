"""The record of a run, and the sums and groups that every summary is made from."""
