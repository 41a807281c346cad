"""Reports and plans as pages for people to read."""
