"""Builds an IRON design from the commands. It is copied into each export, without Augend."""
