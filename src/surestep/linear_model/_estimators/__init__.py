"""scikit-learn's interface: parameters, checks of the input, and fitted attributes."""
