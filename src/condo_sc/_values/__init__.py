"""What a matrix holds: the one place that tells counts from logarithms, and cells from samples."""
