"""Sources that say what their columns hold, and are taken at their word."""
