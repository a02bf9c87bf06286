"""What an export's cores execute on the stand-in, and what the estimate charged for them."""

import ctypes
from collections import Counter

from export.iron.stand_in import ORDERS, launched

CLASSES = "matrix", "vector", "load", "store", "scalar"


def executed(program, folder):
    """Exports a program and launches it twice, which must give the simulator's bits."""
    program.export(folder)
    array = launched(folder)
    assert array.status == 0
    return counted(array)


def counted(array):
    """For each of the launches that an array has made."""
    array.library.executed_of.restype = ctypes.c_int64
    return {name: array.library.executed_of(n) / len(ORDERS) for n, name in enumerate(CLASSES)}


def charged(program):
    """An entry of the record counts as the instructions that it is made of."""
    account, target = program.report.to_dict()["charged"], program.target
    classes = {"load": ("load", 1), "store": ("store", 1), "shuffle": ("vector", 1)}
    classes |= {unit.name: ("matrix", 1) for unit in target.instructions}
    classes |= {entry.mnemonic: ("vector", entry.cycles) for entry in target.fabric.vector_ops}
    counts = Counter(scalar=sum(loop["elements"] for loop in account["scalar_loops"]))
    for mnemonic, count in account["instructions"].items():
        name, each = classes[mnemonic]
        counts[name] += count * each
    return {name: counts[name] for name in CLASSES}
