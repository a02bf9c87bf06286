"""Legalisation: each vector step becomes instructions that the record lists, or a scalar loop.

`expressions` rewrites one store's expression. It asks the `emitter` for each step, which uses an
instruction of the `catalogue` or else the cheapest of the `rules`. All compute with `terms`.
"""
