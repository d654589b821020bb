"""The steps on an AnnData that the public functions and the command share."""
