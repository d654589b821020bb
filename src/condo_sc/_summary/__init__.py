"""Each batch's moments, which hold no cells."""
