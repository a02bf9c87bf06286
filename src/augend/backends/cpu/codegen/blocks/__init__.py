"""The microkernel for block-scaled weights, which it reads where they lie packed."""
