"""A fused store as loops over vectors, for the cores that run vector code on a processor.

`nests.build` makes the loops. The estimate counts their steps and `export/loop_c.py` prints them,
so both see the same code.
"""
