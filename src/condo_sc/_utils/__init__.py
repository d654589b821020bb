"""Messages, and writing files safely."""
