"""Checks the phases that a kernel writes on its products and stores.

On Ascend, a hardware "unit flag" can order a product before the store of its result, in place of an
event. A final product sets the flag and only a final store clears it. So the two must be paired on
every path, and both sides use the flag or neither does.
"""

from __future__ import annotations

from itertools import pairwise

from augend.analysis.chains import Chain, chains_of
from augend.errors import ProtocolError
from augend.ir import Function, Op
from augend.ir.phases import AccPhase, StorePhase

_BOTH_SIDES = "both sides must use the unit flag, or neither"


def has_written_phases(function: Function) -> bool:
    return any("phase" in op.attrs for op in function.body.walk())


def check_phases(function: Function) -> None:
    # Only an NPU has the flag, and it takes no program whose paths depend on a call.
    if function.level == "tile" and has_written_phases(function) and not function.is_dynamic:
        chains, _ = chains_of(function)
        for chain in chains:
            _check(chain)


def _fault(op: Op, problem: str, other: Op, role: str, fix: str) -> ProtocolError:
    return ProtocolError(
        f"{op.location.explain(f'{problem}; {fix}')}\n{other.location.explain(role)}"
    )


def _check(chain: Chain) -> None:
    name, store = f"accumulator {chain.name}", chain.drain.op
    products, stored = [step.op for step in chain.products], store.attrs.get("phase")
    for product, following in pairwise(products):
        if product.attrs.get("phase") is AccPhase.FINAL:
            problem = (
                f"this adds into the final result of {name} before it is stored, and would hang"
            )
            fix = "make only the last product AccPhase.FINAL, or leave the phases out"
            raise _fault(following, problem, product, "the final product", fix)
    if not products:
        if stored is StorePhase.FINAL:
            problem = (
                f"on some path nothing is added to {name}, so this final store would wait for ever"
            )
            raise _fault(
                store, problem, chain.acc, "the accumulator", "leave the store's phase out"
            )
        return

    last, phase = products[-1], products[-1].attrs.get("phase")
    phased = next((op for op in reversed(products) if op.attrs.get("phase")), None)
    if phase is AccPhase.FINAL and stored is StorePhase.UNSPECIFIED:
        problem = f"this store leaves the unit flag of {name} set, which hangs a later kernel"
        fix = "store with phase=ag.StorePhase.FINAL, or leave the store's phase out"
        raise _fault(store, problem, last, "the final product that sets the flag", fix)
    if phase is not None and phase is not AccPhase.FINAL and stored is StorePhase.FINAL:
        problem = f"this final store waits for a unit flag that no product of {name} sets"
        fix = "give the last product phase=ag.AccPhase.FINAL, or leave the phases out"
        raise _fault(store, problem, last, f"the last product, which is {phase.name}", fix)
    unflagged = phase is AccPhase.UNSPECIFIED or stored is StorePhase.UNSPECIFIED
    if phased and (phase is AccPhase.PARTIAL or unflagged):
        problem = (
            f"{name} has a partial product but no final one with a final store, and {_BOTH_SIDES}"
        )
        fix = "end with AccPhase.FINAL and StorePhase.FINAL, or leave the phases out"
        raise _fault(store, problem, phased, "the partial product", fix)
