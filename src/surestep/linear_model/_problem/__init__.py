"""What is minimized, in which coordinates, and the proof of how near a point is."""
