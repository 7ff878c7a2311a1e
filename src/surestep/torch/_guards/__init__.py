"""Watching the user's loop: the loss that it passes, its outside edits, and warnings."""
