"""Finds a target by name, and says which ones this machine can run."""

from __future__ import annotations

from functools import cache as remembered

from augend.errors import InputError
from augend.host.caches import data_caches
from augend.runtime import cache, llvm
from augend.targets.ascend import ASCEND_TARGETS
from augend.targets.cores import core_of, fitted, with_core
from augend.targets.cpus import TRIPLES, cpu_targets
from augend.targets.etsoc import ETSOC1
from augend.targets.record import Instruction, Processor, Target
from augend.targets.trainium import TRAINIUM_TARGETS
from augend.targets.upgrading import upgraded
from augend.targets.xdna import XDNA2


@remembered
def _records() -> dict[str, Target]:
    npus = (*ASCEND_TARGETS, XDNA2, *TRAINIUM_TARGETS, ETSOC1)
    targets = (*cpu_targets(llvm.host_architecture()), *npus)
    return {target.name: target for target in targets}


def all_targets() -> list[Target]:
    return list(_records().values())


def runs_here(target: Target) -> bool:
    if not isinstance(processor := target.hardware, Processor):
        return False
    same_kind = processor.triple == TRIPLES[llvm.host_architecture()]
    return same_kind and llvm.host_features().issuperset(processor.features)


@remembered
def host_target() -> Target:
    """The fastest CPU target that this machine can run, with this machine's caches."""
    fastest = next(target for target in all_targets() if runs_here(target))
    return fitted(fastest, llvm.host_cpu(), data_caches())


def portable(target: Target) -> Target:
    """The built-in record from which it differs only in its caches and rates, or else itself."""
    known = _records().get(target.name)
    if known is None or known.is_simulated or target.is_simulated:
        return target
    return known if with_core(target, core_of(known)) == known else target


def pin(target: Target) -> str:
    """Has copies of the cache that are read-only plan for this target's caches. Gives the key."""
    cache.store(key := _pin_key(target), core_of(target), b"")
    return key


def _pin_key(target: Target) -> str:
    return cache.key("pinned caches", repr(portable(target)))


def _default_target() -> Target:
    own = host_target()
    pinned = cache.load(_pin_key(own)) if cache.is_read_only() else None
    return with_core(own, pinned[0]) if pinned else own


def _checked(record: Target) -> Target:
    from augend.targets.validation import check_fabric, check_fields

    check_fields(record)
    record = upgraded(record, [other for other in all_targets() if other.is_simulated])
    check_fabric(record)
    return record


def find_target(target: str | Target) -> Target:
    if isinstance(target, Target):
        is_ours = any(target is known for known in (*all_targets(), host_target()))
        return target if is_ours else _checked(target)
    name = target if isinstance(target, str) else repr(target)
    if name == "cpu":
        return _default_target()
    if name in _records():
        return _records()[name]
    choices = ", ".join(["cpu", *_records()])
    raise InputError(f"there is no target {target!r}; choose one of {choices}")


def adds_pairs(instruction: Instruction) -> bool:
    """Whether it adds float products to each other first, and so rounds unlike other CPUs."""
    return instruction.acc.is_float and instruction.depth > 1


def plain_host() -> Target:
    """The fastest target that runs here and gives the results that all CPUs agree on."""
    here = (target for target in all_targets() if runs_here(target))
    return next(target for target in here if not any(map(adds_pairs, target.instructions)))
