import numpy as np
import pytest

from augend.cli import digits


def wide_scores(arrays):
    x = arrays["images"].astype(np.int64)
    for layer in ("hidden", "scores"):
        weights, bias, multiplier, shift, (zero_in, zero_out) = (
            arrays[f"{layer}_{part}"].astype(np.int64)
            for part in ("weights", "bias", "multiplier", "shift", "zero_points")
        )
        scaled = (((x - zero_in) @ weights + bias) * multiplier + (1 << (shift - 1))) >> shift
        x = np.clip(scaled + zero_out, -128, 127)
    return x.astype(np.int8)


@pytest.mark.parametrize("flags", ["", "--target cpu:generic --threads 1 --overflow prove"])
def test_the_example_agrees_with_wide_integers(cli, flags):
    printed = cli(f"run --output scores.npz {flags}").stdout
    arrays = digits.load_arrays()
    expected = wide_scores(arrays)
    with np.load("scores.npz") as saved:
        np.testing.assert_array_equal(*saved.values(), expected, strict=True)
    right = np.sum(expected.argmax(axis=1) == arrays["labels"])
    assert right >= 0.96 * 360
    for text in (f"{right} of 360", "Alpaydin", "CC BY 4.0", "proved", "digits.py:", "Time on"):
        assert text in printed
