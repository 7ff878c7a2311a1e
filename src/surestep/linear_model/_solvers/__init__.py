"""The ways to minimize a problem: the default, the Polyak paper's, and a stream's."""
