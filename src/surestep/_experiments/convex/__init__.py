"""The experiments that need only NumPy."""
