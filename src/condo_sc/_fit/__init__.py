"""From a matrix and a design to a map: the options, the engine, and a folder for each method."""
