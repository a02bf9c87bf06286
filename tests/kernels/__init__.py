"""Not a namespace package, which an installed package of this name would hide."""
