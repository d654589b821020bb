"""A saved reference, and the mapping of new batches onto it."""
