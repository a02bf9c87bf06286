"""The commands' flags, and the exit statuses. Each command imports only what it uses."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from augend import errors
from augend.cli.terminal import say
from augend.errors import AugendError, InputError, KernelError, UnsupportedError
from augend.host.float_modes import in_default_modes
from augend.ir.dim import Dim
from augend.numerics.precision import Precision

_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)
_TARGET_HELP = "What to compile for; see `augend targets`. Default: cpu, this machine."
_NUMBER = "[0-9]{1,18}"
_SIZE = rf"{_NUMBER}|(?!\d)\w+(:{_NUMBER})?"


class _Commands(click.Group):
    @in_default_modes
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except AugendError as error:
            public = next(kind for kind in type(error).__mro__ if hasattr(errors, kind.__name__))
            say(f"{public.__name__}: {error}", err=True)
            ctx.exit(2 if isinstance(error, InputError | KernelError | UnsupportedError) else 1)


def _shapes(
    _context: click.Context, _flag: click.Parameter, texts: tuple[str, ...]
) -> dict[str, tuple[int | Dim, ...]] | None:
    shapes = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        is_fixed = re.fullmatch(f"({_NUMBER}(x{_NUMBER})*)?", sizes)
        parts = list(filter(None, sizes.split("x"))) if is_fixed else sizes.split(",")
        if not name or not all(re.fullmatch(_SIZE, part) for part in parts):
            raise click.BadParameter(f"{text!r} is not like NAME=1x128 or NAME=1,tokens:512")
        if name in shapes:
            raise click.BadParameter(f"{name!r} is given two shapes")
        shapes[name] = tuple(map(_size, parts))
    return shapes or None


def _variants(
    context: click.Context, flag: click.Parameter, texts: tuple[str, ...]
) -> list[dict[str, tuple[int | Dim, ...]]]:
    return [_shapes(context, flag, tuple(text.split() or [text])) or {} for text in texts]


def _size(text: str) -> int | Dim:
    name, _, most = text.partition(":")
    return int(name) if re.fullmatch(_NUMBER, name) else Dim(name, int(most) if most else None)


def _sizes(
    _context: click.Context, _flag: click.Parameter, texts: tuple[str, ...]
) -> dict[str, int]:
    sizes = {}
    for text in texts:
        name, _, size = text.rpartition("=")
        if not name or not re.fullmatch(_NUMBER, size):
            raise click.BadParameter(f"{text!r} is not like tokens=128")
        sizes[name] = int(size)
    return sizes


_size_flag = click.option(
    "--size", "sizes", multiple=True, callback=_sizes, metavar="NAME=N",
    help="A dimension's size in the random inputs. May be repeated.",
)  # fmt: skip


_context_flag = click.option(
    "--context", type=click.IntRange(min=1), metavar="N",
    help="Take MODEL as a decoder for this many tokens. Default for GGUF: its own, up to 4096.",
)  # fmt: skip


def _check_sizes(sizes: dict[str, int], model: str | None, inputs: tuple[str, ...] = ()) -> None:
    if sizes and (model is None or inputs):
        raise click.UsageError("--size is for the random inputs of a MODEL")


def _precision(context: click.Context, flag: click.Parameter, value: Any) -> None:
    """Flags are taken in the order given, so of two that compete the last wins."""
    if value is None:
        return
    changes = {flag.name: value}
    if flag.name == "fp32_cast":
        changes = {"auto_cast": value.removesuffix("-fp32r"), "auto_cast_type": "tf32"}
    if changes.get("auto_cast") == "matmult":
        changes["auto_cast"] = "matmul"
    context.params["precision"] = replace(context.params.get("precision", Precision()), **changes)


def _compile_flags(command: Callable[..., None]) -> Callable[..., None]:
    """All options but the target. One that is not given is None, and keeps its default."""
    threads = click.option(
        "--threads", type=click.IntRange(min=1), metavar="N",
        help="Default: the cores that this process may use, within its CPU quota.",
    )  # fmt: skip
    return threads(_program_flags(command))


def _program_flags(command: Callable[..., None]) -> Callable[..., None]:
    """The options that do not describe the machine."""
    flags = [
        click.option("--overflow", type=click.Choice(["check", "prove"]),
                     help="Check a sum that cannot be proved as it runs (default), or refuse it."),
        click.option("--seed", type=int, metavar="N",
                     help="Make the random operators, or the sampling, repeatable."),
        click.option("--verify/--no-verify", default=None,
                     help="Check the protocol on NPU targets (default)."),
        click.option("--auto-cast", type=click.Choice(["none", "matmul", "matmult", "all"]),
                     callback=_precision, expose_value=False,
                     help="Round f32 operands of products, or all f32 values. Default: none."),
        click.option("--auto-cast-type", metavar="TYPE", callback=_precision, expose_value=False,
                     help="To bf16 (default), f16, tf32 or an fp8 type."),
        click.option("--fp32-cast", type=click.Choice(["matmult-fp32r", "all-fp32r"]),
                     callback=_precision, expose_value=False, help="The same, to tf32."),
        click.option("--enable-mixed-precision-accumulation/--disable-mixed-precision-accumulation",
                     "mixed_precision_accumulation", default=None, callback=_precision,
                     expose_value=False, help="Leave unrounded what feeds a sum (default)."),
        click.option("--winograd/--no-winograd", default=None, callback=_precision,
                     expose_value=False, help="Allow Winograd's convolution. Default: no."),
        click.option("--activations", type=click.Choice(["f32", "i8"]), callback=_precision,
                     expose_value=False,
                     help="What block-scaled weights multiply. Default: as the model asks."),
        click.option("--shape", "shapes", multiple=True, callback=_shapes, metavar="NAME=1x128",
                     help="Fix an input's sizes, or name and bound them as in NAME=1,tokens:512. "
                          "May be repeated."),
        click.option("--tensor", "outputs", multiple=True, metavar="NAME",
                     callback=lambda _context, _flag, names: list(names) or None,
                     help="Give this tensor in place of the model's outputs. May be repeated."),
    ]  # fmt: skip
    for flag in reversed(flags):
        command = flag(command)
    return command


def _given(model: str | None, flags: dict[str, Any]) -> dict[str, Any]:
    for flag, name in (("--shape", "shapes"), ("--tensor", "outputs"), ("--context", "context")):
        if model is None and flags.get(name):
            raise click.UsageError(f"{flag} needs a MODEL")
    return {name: value for name, value in flags.items() if value is not None}


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="augend", message="augend %(version)s")
def augend() -> None:
    """Compile, check and run models with exact integer arithmetic.

    MODEL is a model file, or file.py:name where name is a Program or a function that takes the
    options as keywords and returns one.
    """


@augend.command()
@click.argument("model", required=False)
@click.option("--input", "inputs", multiple=True, metavar="[NAME=]FILE",
              help="A .npy or .npz file. May be repeated. Default: random inputs.")  # fmt: skip
@click.option("--output", type=_FILE, metavar="FILE.npz", help="Save the outputs by name.")
@click.option("--target", metavar="T", help=_TARGET_HELP)
@_size_flag
@_compile_flags
def run(
    model: str | None,
    inputs: tuple[str, ...],
    sizes: dict[str, int],
    output: Path | None,
    **flags: Any,
) -> None:
    """Run MODEL, or the bundled digit classifier."""
    from augend.cli.run import run_example, run_model

    options = _given(model, flags)
    _check_sizes(sizes, model, inputs)
    if model is not None:
        run_model(model, inputs, sizes, output, options)
    elif inputs:
        raise click.UsageError("--input needs a MODEL")
    else:
        run_example(output, options)


@augend.command()
@click.argument("model")
@click.option("--prompt", required=True, metavar="TEXT", help="The text to continue.")
@click.option("--max-tokens", type=click.IntRange(1, 1 << 40), default=128, metavar="N",
              help="Stop after this many, unless the text ends first. Default: 128.")  # fmt: skip
@click.option("--temperature", type=float, default=0.0, metavar="T",
              help="Sample at this temperature. Default: 0, the likeliest token.")  # fmt: skip
@click.option("--tokenizer", type=_FILE, metavar="FILE",
              help="A tokenizer.json. Default: a GGUF file's own, or one nearby.")  # fmt: skip
@click.option("--target", metavar="T", help=_TARGET_HELP)
@_context_flag
@_compile_flags
def generate(
    model: str,
    prompt: str,
    max_tokens: int,
    temperature: float,
    tokenizer: Path | None,
    **flags: Any,
) -> None:
    """Continue a text with MODEL, a decoder in GGUF or ONNX."""
    from augend.cli.generate import generate_text

    if flags["shapes"] or flags["outputs"]:
        raise click.UsageError("a decoder takes no --shape or --tensor")
    generate_text(model, prompt, max_tokens, temperature, tokenizer, _given(model, flags))


@augend.command()
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print JSON: a list for several targets.")
@click.option("--html", type=_FILE, metavar="FILE", help="Also write the report as a web page.")
@click.option("--target", "targets", multiple=True, metavar="T",
              help=f"{_TARGET_HELP} May be repeated.")  # fmt: skip
@click.option("--input", "inputs", multiple=True, metavar="[NAME=]FILE",
              help="Measure each sum on this .npy or .npz file. May be repeated.")  # fmt: skip
@_context_flag
@_size_flag
@_compile_flags
def check(
    model: str,
    as_json: bool,
    html: Path | None,
    targets: tuple[str, ...],
    inputs: tuple[str, ...],
    sizes: dict[str, int],
    **flags: Any,
) -> None:
    """Report MODEL's fit, overflow, exactness and time."""
    from augend.cli.check import check_model

    _check_sizes(sizes, model, inputs)
    check_model(
        model, targets, inputs, _given(model, flags), sizes=sizes, as_json=as_json, html=html
    )


@augend.command()
@click.argument("model", required=False)
@click.option("--target", metavar="T", help=_TARGET_HELP)
@_context_flag
@_size_flag
@_compile_flags
def bench(model: str | None, sizes: dict[str, int], **flags: Any) -> None:
    """Time MODEL, or a set of int8 products. On an NPU, estimate the time."""
    from augend.cli.bench import bench_model, bench_products

    options = _given(model, flags)
    _check_sizes(sizes, model)
    if model is None:
        bench_products(options)
    else:
        bench_model(model, sizes, options)


@augend.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--target", metavar="T", help=_TARGET_HELP)
@click.option("-o", "--output", "folder", required=True, metavar="FOLDER", help="Where to write.")
@click.option("--no-phases", is_flag=True, help="Use events alone, for older Ascend assemblers.")
@click.option("--overwrite", is_flag=True, help="Replace the export's files in FOLDER.")
@click.option("--host", metavar="T", help="The CPU for an NPU's host stages. Default: cpu:generic.")
@click.option("--variant", "variants", multiple=True, callback=_variants, metavar="NAME=1x128",
              help="Export MODEL with these shapes, apart by spaces. May be repeated.")  # fmt: skip
@_compile_flags
def export(
    models: tuple[str, ...],
    folder: str,
    no_phases: bool,
    overwrite: bool,
    host: str | None,
    variants: list[dict[str, Any]],
    **flags: Any,
) -> None:
    """Write MODEL for the target's own toolchain.

    Several models, or variants of one, go to numbered folders inside FOLDER and link together.
    """
    from augend.api.program import unwrap
    from augend.cli.models import Model
    from augend.driver import exporting
    from augend.export.manifest import evidence
    from augend.export.stages import FOLDERS
    from augend.host.files import check_folder

    check_folder(Path(folder), overwrite)
    options = _given(models[0], flags)
    choices = [options | {"shapes": options.get("shapes", {}) | shapes} for shapes in variants]
    sources = [Model(model, output=Path(folder) if overwrite else None) for model in models]
    built = [source.build(each) for source in sources for each in choices or [options]]
    rest = folder, not no_phases, overwrite, [x for source in sources for x in source.files], host
    if variants or models[1:]:
        programs = {str(place): program for place, program in enumerate(built)}
        exporting.export_all({name: unwrap(each) for name, each in programs.items()}, *rest)
    else:
        programs = {".": built[0]}
        exporting.export(unwrap(built[0]), *rest)
    target = built[0].target
    say(f"Exported for {target.name}. To build and run it, see {Path(folder, 'README.md')}")
    for name, program in programs.items():
        for stage in program.report.to_dict().get("host_stages", ()):
            steps = " or ".join(step["what"] for step in stage["steps"])
            own = Path(folder, name, FOLDERS[stage["when"]])
            say(f"It cannot {steps}, so the host runs {own} too.")
    say(evidence(target))


@augend.command("compile")
@click.argument("model")
@click.option("--target", "targets", multiple=True, metavar="T",
              help=f"{_TARGET_HELP} May be repeated.")  # fmt: skip
@click.option("--threads", multiple=True, type=click.IntRange(min=1), metavar="N",
              help="May be repeated. Default: plans that suit any number of cores.")  # fmt: skip
@click.option("--tune", is_flag=True, help="Time other schedules, and keep the quickest.")
@_size_flag
@_context_flag
@_program_flags
def compile_(
    model: str,
    targets: tuple[str, ...],
    threads: tuple[int, ...],
    tune: bool,
    sizes: dict[str, int],
    **flags: Any,
) -> None:
    """Compile MODEL into the cache, and print its folder.

    A read-only copy of the folder serves ag.load on other machines, with no compile.
    """
    from augend.cli.compile import compile_model

    if sizes and not tune:
        raise click.UsageError("--size is for the inputs that --tune times")
    compile_model(model, targets, threads, _given(model, flags), sizes if tune else None)


@augend.command()
def targets() -> None:
    """List the targets and the evidence behind them."""
    from augend.cli.targets import list_targets

    list_targets()
