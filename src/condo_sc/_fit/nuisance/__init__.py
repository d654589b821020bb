"""Further technical factors and continuous nuisances, which are taken out before the batches are compared."""
