"""From the user's file to a design matrix, and the model file that repeats the journey.

Internal: the command line and the model file are the promises, not these names.
"""
