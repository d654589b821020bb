"""A correction's evidence as one HTML page."""
