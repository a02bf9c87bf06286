"""Types, memories and operators are their own names."""

from nki.tensors import TYPES, Tensor

_WORDS = """sbuf psum shared_hbm private_hbm add subtract multiply maximum minimum less less_equal
greater greater_equal equal not_equal abs bitwise_and bitwise_or bitwise_xor left_shift right_shift
exp log tanh erf sqrt"""
globals().update({word: word for word in (*TYPES, *_WORDS.split())})


def ndarray(*, shape, dtype, buffer):
    return Tensor.allocated(shape, dtype, buffer)
