"""Depthwise filters on cores with queues: each block of the image comes on chip once."""
