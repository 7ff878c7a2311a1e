"""Passes over the parameters: what each does to one value, and two ways to run them."""
