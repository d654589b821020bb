"""Which cells are compared with which: batches, strata, coverage, the prior and the overlap. It reads no values."""
