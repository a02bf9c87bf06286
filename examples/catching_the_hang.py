"""A kernel that gives the right answer, and then hangs the next launch on its core.

On Ascend a final product sets a flag in the accumulator, and only a final store clears it.
"""

import numpy as np

import augend as ag


@ag.kernel
def leaky(x: ag.Tensor, w: ag.Tensor, y: ag.Out) -> None:
    acc = ag.mma(ag.acc((1, 64), ag.f32), x, w, phase=ag.AccPhase.FINAL)
    ag.store(y, acc, phase=ag.StorePhase.UNSPECIFIED)


@ag.kernel
def mended(x: ag.Tensor, w: ag.Tensor, y: ag.Out) -> None:
    # Phases that are left out are inferred.
    y[...] = ag.mma(ag.acc((1, 64), ag.f32), x, w)


arrays = [np.ones(shape, np.float32) for shape in [(1, 128), (128, 64), (1, 64)]]

print("1. The compiler refuses it.")
try:
    ag.compile(leaky, *arrays, target="ascend-a2")
except ag.ProtocolError as refusal:
    print(refusal)

print("\n2. Without the check, a test of one launch passes, and the second launch stalls.")
program = ag.compile(leaky, *arrays, target="ascend-a2", verify=False)
device = ag.Device("ascend-a2")
assert (program.simulate(*arrays, device=device).outputs[0] == 128).all()
try:
    program.simulate(*arrays, device=device)
except ag.DeadlockError as stall:
    print(stall)

print("\n3. A verified kernel leaves the device as it found it.")
program, device = ag.compile(mended, *arrays, target="ascend-a2"), ag.Device("ascend-a2")
for _ in range(10):
    assert (program.simulate(*arrays, device=device).outputs[0] == 128).all()
print("Ten launches finished.")
