"""Cases as data, and the tools to write them."""
