"""A scale and a shift for each gene, by KL divergence."""
