"""Formulas. formulaic parses them and supplies the splines, but never evaluates their text.

`parsing` turns a formula into products of `expressions`, and `learning` fits those to a table. The
result is a `Formula`: a feature like any other, which is plain data in the model file.
"""
