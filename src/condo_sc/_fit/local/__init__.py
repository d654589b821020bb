"""A map for each cell state, pulled towards the one that the states share."""
