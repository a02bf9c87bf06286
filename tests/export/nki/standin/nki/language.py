"""Types, memories and operators are their own names."""

from nki.launches import Launch, need
from nki.tensors import TYPES, Tensor

_WORDS = """sbuf psum shared_hbm private_hbm add subtract multiply maximum minimum less less_equal
greater greater_equal equal not_equal abs bitwise_and bitwise_or bitwise_xor left_shift right_shift
exp log tanh erf sqrt"""
globals().update({word: word for word in (*TYPES, *_WORDS.split())})


def ndarray(*, shape, dtype, buffer, name=None):
    tensor, launch = Tensor.allocated(shape, dtype, buffer), Launch.latest
    if buffer != "shared_hbm":
        return tensor
    need(name is not None and name not in launch.core.names, "a shared tensor has its own name")
    launch.core.names.add(name)
    return launch.shared.setdefault(name, tensor)


def program_id(axis):
    need(axis == 0, "the grid has one axis")
    return Launch.latest.core.number
