"""What was learned, its stored form, and the scikit-learn front."""
