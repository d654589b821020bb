"""Finding the cell states that batches share, from their expression."""
