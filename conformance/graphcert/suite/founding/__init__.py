"""The six cases that the kit grew from. Their figures come from the tests of PopART (MIT)."""
