"""Stored forms: saved files, the record in an AnnData, and the h5ad files and zarr stores that are streamed."""
