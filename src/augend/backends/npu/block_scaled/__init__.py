"""Products with block-scaled weights, which stay narrow until they are on the chip."""
