"""Small whole networks, under combinations of all the switches."""
