"""h5ad files and zarr stores, which the command streams."""
