"""Turns a printed plan into an IRON design. It is copied into each export, and needs no Augend."""
