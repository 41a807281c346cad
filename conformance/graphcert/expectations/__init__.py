"""A vendor's own file of known departures from passing. See docs/reports.md."""
