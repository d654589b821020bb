"""Each command's arguments. Nothing here imports a scientific library, so that help comes at once."""
