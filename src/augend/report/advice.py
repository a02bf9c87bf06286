"""The report's last answer: what should change? A model's user is told what they can pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from augend.numerics.dtypes import as_dtype
from augend.numerics.floats import is_narrow
from augend.report import sums
from augend.report.answers import accepted, is_loose, percent
from augend.report.facts import PRIVATE, Facts
from augend.wording import counted, duration

_WORTH_NAMING = 0.25
"""The slowest layer is named if it takes at least this share of the time."""
_NEAR_PEAK = _MOSTLY = 0.5
_REFUSED = "Take the way out that the refusal names, or choose another target."
_KEEP_ACTIVATIONS = 'Precision(activations="f32") leaves them as they are'


def _either(report: Facts, in_python: str, in_a_model: str) -> str:
    return in_a_model if report[PRIVATE].get("is_model") else in_python


def advice(reports: Sequence[Facts]) -> list[str]:
    """Advice on correctness comes before speed. A line that several targets share appears once."""
    compiled = accepted(reports)
    targets: dict[str, list[str]] = defaultdict(list)
    for report in (report for report in reports if "refused" in report):
        targets[_REFUSED].append(report["target"])
    for source in (_advice_on_input, _advice_on_overflow, _advice_on_error, _advice_on_speed):
        for report in compiled:
            for text in source(report):
                targets[text].append(report["target"])
    lines = [
        text if len(names) == len(reports) else f"{', '.join(names)}: {text}"
        for text, names in targets.items()
    ]
    return [*lines, *_fastest_target(compiled)] or ["Nothing stands out."]


def _advice_on_input(report: Facts) -> Iterator[str]:
    if stopped := report[PRIVATE].get("stopped"):
        yield f"This input fails at {stopped.splitlines()[0]}."
    elif entry := next(iter(sums.overflowed(report)), None):
        fix = _either(
            report,
            "scale its operands down, or keep it in a wider type",
            "check the input's scaling, or use a form of the model in a wider type",
        )
        what = f"{sums.named(report, entry)} is not finite in {sums.result_type(entry)}"
        yield f"{what} on this input; {fix}."


def _advice_on_overflow(report: Facts) -> Iterator[str]:
    unproved = [entry for entry in sums.integers(report) if entry["verdict"] == "checked"]
    if unproved and "stopped" not in report[PRIVATE]:
        worst = min(unproved, key=sums.proved_headroom)
        others = f" and {counted(len(unproved) - 1, 'other')}" * (len(unproved) > 1)
        wider = ", or sum into i64" * (worst["dtype"] != "i64")
        fix = _either(
            report,
            f"make the weights and the bias constants, sum fewer terms{wider}",
            "--input FILE shows how near a real input comes",
        )
        yield (
            f"{sums.named(report, worst)}{others} can overflow {worst['dtype']}, which no NPU "
            f"accepts; {fix}."
        )


def _advice_on_error(report: Facts) -> Iterator[str]:
    worst = sums.loosest(report)
    if worst and is_loose(worst["error_bound"]):
        bound = sums.error_text(worst["error_bound"])
        cause, fix = _cause(worst)
        in_a_model = "--input FILE shows the error on a real input"
        if "decoder" in report:
            in_a_model = "that is the worst case over all inputs"
        if fix == _KEEP_ACTIVATIONS:
            in_a_model = "--activations f32 leaves them as they are"
        fix = _either(report, fix, in_a_model)
        yield f"{sums.named(report, worst)} is sure only to {bound}: {cause}; {fix}."


def _cause(entry: Facts) -> tuple[str, str]:
    """The likeliest reason for a float sum's large error bound, and the fix."""
    operands, by = entry["operand_format"], entry["decided_by"]["operand_format"]
    output = entry["output_rounding"] and as_dtype(entry["output_rounding"])
    if is_narrow(as_dtype(entry["dtype"])):
        return f"it adds in {entry['dtype']}", "choose an algorithm that adds in f32"
    if by == "auto_cast":
        return (
            f"auto-cast rounds its operands to {operands}",
            "turn that off, or cast to a finer type",
        )
    if by == "activations":
        return "its activations are rounded to 8 bits", _KEEP_ACTIVATIONS
    if output and (is_narrow(output) or not output.is_float):
        return f"it is rounded to {output}", f"keep the result in {entry['dtype']}"
    if by == "algorithm":
        return f"its algorithm rounds to {operands}", "choose a finer one, such as BF16_BF16_F32_X3"
    if entry.get("bound_kind"):
        return "Winograd's transform magnifies roundings", "turn it off"
    if (
        any(is_narrow(as_dtype(name)) for name in operands.split(" x "))
        and entry["terms"] < 1 << 13
    ):
        return f"its terms are rounded to {operands}", "compute them in f32"
    return f"it adds {entry['terms']:,} terms", "split the sum, or cast an operand to f64"


def _advice_on_speed(report: Facts) -> Iterator[str]:
    estimate, private = report["estimate"], report[PRIVATE]
    if estimate is None:
        if private["is_npu"]:
            yield "It stalls; compile it with the protocol check on to see where."
        return
    if decoder := report.get("decoder"):
        if decoder["fits"] is False:
            yield "Give a shorter --context, or a file with fewer bits for each weight."
        return
    if estimate["utilization"] >= _NEAR_PEAK and estimate["bound_by"] != "submission":
        return
    slowest = private["slowest"]
    is_named = slowest and _WORTH_NAMING <= slowest["share"] < 1
    layer = (
        f" The stage of {slowest['where']} takes {percent(slowest['share'])}." if is_named else ""
    )
    yield f"{_remedy(report)}{layer}"


def _remedy(report: Facts) -> str:
    limit, plan = report["estimate"]["bound_by"], report["plans"][0]
    flag = _either(report, "", ", with --shape if the model allows")
    if limit == "submission":
        return f"Launching is the largest cost; put more inputs in each batch{flag}."
    if limit == "barriers":
        return f"Barriers between small layers are the largest cost; use a larger batch{flag}."
    if limit not in report[PRIVATE]["computing_lanes"] or not plan["computing"]:
        return f"Moving data is the largest cost; use narrower types, or a larger batch{flag}."
    if (share := report[PRIVATE]["emulated"]) > _MOSTLY:
        fix = _either(
            report,
            "keep the steps between the layers in integers, as TOSA's rescale does",
            "a form of the model that is all in integers, such as a TOSA file, has less of it",
        )
        return f"Arithmetic that the chip only emulates takes {percent(share)}; {fix}."
    kind = max(plan["computing"], key=plan["computing"].__getitem__)
    if kind in ("corrections", "row and column sums"):
        fix = _either(report, "quantise the weights", "use a model that was quantised")
        return f"Zero points are the largest cost; {fix} symmetrically."
    if kind != "products":
        fix = _either(report, "simplify the steps between the layers", "compare another --target")
        return f"Vector work outweighs the products; {fix}."
    if any(entry["operand_format"] == "f32" for entry in sums.floats(report)):
        fix = _either(report, "auto-cast them", "pass --auto-cast matmul")
        return f"Products in f32 are the largest cost; {fix}, if the error allows."
    return f"The products are too small to fill the chip; use a larger batch{flag}."


def _fastest_target(reports: Sequence[Facts]) -> Iterator[str]:
    timed = [report for report in reports if report["estimate"]]
    if len(timed) > 1:
        first, second, *_ = sorted(timed, key=lambda report: report["estimate"]["seconds"])
        times = [f"{r['target']} ({duration(r['estimate']['seconds'])})" for r in (first, second)]
        what = "estimate" + " of a token" * ("decoder" in first)
        yield f"The lowest {what} is for {times[0]}, then {times[1]}; neither is a measurement."
