"""The Polyak paper's network experiments. They need the `torch` extra."""
