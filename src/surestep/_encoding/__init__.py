"""From typed columns to a design matrix, a target and weights. It opens no file.

`dataset.prepare` learns the features of a table, and `features.encode` applies them to another.
"""
