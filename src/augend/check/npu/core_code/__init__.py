"""The code of a core whose one processor runs both products and vector loops, as XDNA2's does.

The estimate charges this code, `images` fits it into program memory, and the exporter prints it.
"""
