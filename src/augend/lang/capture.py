"""Captures IR from a Python function (by tracing it) or a kernel (by interpreting its source)."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import numpy as np

from augend.errors import InputError, KernelError
from augend.ir import Builder, Function, Location, Param, Shape
from augend.ir.core import Fixed, Role
from augend.ir.rewrite import without_dead_ops
from augend.ir.sizes import is_dynamic
from augend.lang.arithmetic import symbolic
from augend.lang.masking import guard_discarded, raise_known_faults
from augend.lang.printing import declare_printed
from augend.lang.runtime_integers import settled
from augend.lang.source import Reads
from augend.lang.specs import OpenShape, Spec, with_sizes
from augend.lang.sums import with_true_extents
from augend.lang.trace import BlockShape, Trace, refusal
from augend.lang.values import Const, Out, Tensor, Tile
from augend.numerics.block_scaled import BlockScaled
from augend.numerics.dtypes import Array, DType, as_dtype
from augend.runtime.binding import as_array

if TYPE_CHECKING:
    from augend.lang.evaluator import Evaluator


T = TypeVar("T")


def is_fixed(example: Any) -> bool:
    """Whether an example is a static value, which the program is specialised for, not an array."""
    if isinstance(example, tuple):
        return all(map(is_fixed, example))
    if isinstance(example, np.ndarray | Const | Spec | _Sized | list) or hasattr(
        example, "__dlpack__"
    ):
        return isinstance(example, np.generic)
    return True


def fixed_text(example: Any) -> str:
    """How a static value is shown in IR: without addresses, so that the text is repeatable."""
    if isinstance(example, tuple):
        return f"({', '.join(map(fixed_text, example))})"
    if isinstance(example, int | float | str | np.generic | DType | None):
        return repr(example)
    return str(getattr(example, "__name__", type(example).__name__))


def checked_array(param: Param, given: Any) -> Array:
    """Converts `given` to an array, and checks that it has the parameter's type and shape."""
    array = as_array(given, param.name)
    _check_example(param, array.shape, array.dtype.newbyteorder("="))
    return array


def _check_example(param: Param, shape: OpenShape, dtype: np.dtype[Any]) -> None:
    wanted = param.value
    pairs = zip(wanted.shape, shape, strict=False)
    fits = len(shape) == len(wanted.shape) and all(is_dynamic(n) or n == m for n, m in pairs)
    if not fits or dtype != wanted.dtype.numpy:
        given = f"{dtype}[{', '.join(map(str, shape))}]"
        raise InputError(f"{param.name} must be {wanted.type}, not {given}")


def with_examples(function: Function, examples: Sequence[Any]) -> Function:
    """Checks examples against parsed IR, and takes the values of its constants from them."""
    declared: list[Any] = [p for p in function.params if p.role in ("in", "out", "const")]
    for fixed in function.fixed:
        declared.insert(fixed.position, fixed)
    if len(examples) < len(declared) - len(function.fixed) or len(examples) > len(declared):
        raise InputError(f"{function.name} takes {len(declared)} examples, not {len(examples)}")
    constants, given = dict(function.constants), dict(enumerate(examples))
    for position, wanted in enumerate(declared):
        example = given.get(position)
        if wanted in function.fixed:
            if position in given and not (is_fixed(example) and fixed_text(example) == wanted.text):
                raise InputError(
                    f"this IR was made with {wanted.name} = {wanted.text}; pass that again"
                )
        elif isinstance(example, Spec) and not wanted.is_constant:
            _check_example(wanted, example.shape, example.dtype.numpy)
        else:
            array = checked_array(wanted, example.array if isinstance(example, Const) else example)
            if wanted.is_constant:
                constants[wanted.name] = array.astype(wanted.value.dtype.numpy, order="C")
    return replace(function, constants=constants)


@dataclass
class _Sized:
    """A `Spec`, with sizes for its dimensions."""

    shape: Shape
    dtype: DType


def _on_examples(examples: Sequence[Any], capture: Callable[[list[Any]], T]) -> T:
    def attempt(shapes: list[Shape]) -> T:
        pairs = zip(examples, shapes, strict=True)
        return capture([_Sized(s, x.dtype) if isinstance(x, Spec) else x for x, s in pairs])

    return with_sizes([x.shape if isinstance(x, Spec) else () for x in examples], attempt)


def _declare(builder: Builder, name: str, position: int, example: Any, role: Role = "in") -> Any:
    if is_fixed(example):
        builder.fixed.append(Fixed(name, position, fixed_text(example)))
        return example
    if isinstance(example, Const):
        if role == "out":
            raise InputError(f"{name} is an ag.Out, so it cannot be ag.const; pass a plain array")
        return Tensor(builder.constant(name, example.array, "const"))
    array = example if isinstance(example, _Sized) else as_array(example, name)
    buffer = builder.param(name, role, as_dtype(array.dtype), array.shape)
    return Out(buffer) if role == "out" else Tensor(buffer)


def _argument_names(function: Callable[..., Any], count: int) -> list[str]:
    code = getattr(function, "__code__", None)
    names = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()
    return [*names[:count], *(f"input_{n}" for n in range(len(names), count))]


def capture_graph(
    function: Callable[..., Any], examples: Sequence[Any], place: Location | None = None
) -> Function:
    """Calls `function` on symbolic arrays. Errors name `place`, or else the user's line."""
    return _on_examples(examples, lambda sized: _traced(function, sized, place))


def _traced(
    function: Callable[..., Any], examples: Sequence[Any], place: Location | None
) -> Function:
    name = getattr(function, "__name__", "function").strip("<>")
    trace = Trace(Builder(name, "graph"))
    trace.pinned, trace.follows_caller = place, True
    names = _argument_names(function, len(examples))
    with trace.active():
        arguments = [_declare(trace.builder, names[n], n, x) for n, x in enumerate(examples)]
        try:
            returned = function(*arguments)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            raise InputError(f"{error}; give one example for each argument") from None
        if returned is None:
            raise InputError(f"{name} returns nothing; return an array, or mark it @ag.kernel")
        if isinstance(returned, Mapping):
            results = {str(key): value for key, value in returned.items()}
        elif isinstance(returned, tuple | list):
            results = {f"output_{n}": value for n, value in enumerate(returned)}
        else:
            results = {"output": returned}
        return finish_graph(trace, results)


def finish_graph(trace: Trace, results: Mapping[str, Any]) -> Function:
    """The graph that returns these values under these names."""
    builder = trace.builder
    for name, result in results.items():
        # The store must not be located at the call of ag.compile, or the cache key would be too.
        made = result.value.op if isinstance(result, Tile) else None
        trace.pinned = made.location if made else Location(node=name)
        value = symbolic(result).read()
        builder.store(builder.param(name, "result", value.dtype, value.shape), value)
    function = without_dead_ops(builder.finish())
    raise_known_faults(trace, function)
    return guard_discarded(function)


def evaluate(
    make_trace: Callable[[], Trace],
    body: Callable[[Evaluator], None],
    evaluator: type[Evaluator] | None = None,
) -> tuple[Function, Reads]:
    """Captures kernel code, starting again whenever a finished loop is needed in another form."""
    from augend.lang.evaluator import Evaluator
    from augend.lang.loop_carried import LiveOut, Restart

    live_out: LiveOut = set()
    while True:
        trace, reads = make_trace(), Reads()
        try:
            with trace.active():
                body((evaluator or Evaluator)(trace, live_out, reads))
        except Restart:
            continue
        except RecursionError:
            raise trace.builder.error(
                "this kernel nests too deeply; flatten its loops, or give its tiles one shape"
            ) from None
        declare_printed(trace)
        raise_known_faults(trace, trace.builder.finish())
        return with_true_extents(trace), reads


def bind(
    function: FunctionType, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Any, ...]:
    """A kernel's arguments in the order of its parameters, with their defaults."""
    try:
        bound = inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        raise InputError(f"kernel {function.__name__}: {error}") from None
    bound.apply_defaults()
    return tuple(bound.arguments.values())


def _annotation(function: FunctionType, name: str) -> Any:
    """A parameter's annotation. A string that cannot be evaluated is `Out` if it ends in that."""
    annotation = function.__annotations__.get(name)
    if not isinstance(annotation, str):
        return annotation
    text = annotation.strip("'\"")
    try:
        return eval(text, function.__globals__)
    except Exception:
        return Out if text.rpartition(".")[2] == "Out" else None


def capture_kernel(
    function: FunctionType, examples: Sequence[Any], block_shape: BlockShape, prints: bool = False
) -> tuple[Function, Reads]:
    """`examples` has one value for each parameter. Without `prints`, `ag.print` does nothing."""
    return _on_examples(examples, lambda sized: _interpreted(function, sized, block_shape, prints))


def _interpreted(
    function: FunctionType, examples: Sequence[Any], block_shape: BlockShape, prints: bool
) -> tuple[Function, Reads]:
    code = function.__code__
    place = Location(code.co_filename, code.co_firstlineno)
    parameters = inspect.signature(function).parameters
    if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters.values()):
        raise KernelError(
            place.explain("a kernel cannot take *args or **kwargs; name each parameter")
        )

    def body(evaluator: Evaluator) -> None:
        evaluator.trace.locate(place)
        evaluator.trace.prints = prints
        arguments, keywords = [], {}
        for position, (name, example) in enumerate(zip(parameters, examples, strict=True)):
            annotation = _annotation(function, name)
            if annotation is Out and is_fixed(example):
                raise InputError(f"{name} is an ag.Out, so it takes an array, not {example!r}")
            is_out = any(part is Out for part in (annotation, *get_args(annotation)))
            role: Role = "out" if is_out else "in"
            value = _declare(evaluator.builder, name, position, example, role)
            value = symbolic(value) if isinstance(value, BlockScaled) else value
            evaluator.reads.note(example if is_fixed(example) else None)
            if parameters[name].kind == inspect.Parameter.KEYWORD_ONLY:
                keywords[name] = value
            else:
                arguments.append(value)
        if evaluator.inline(function, arguments, keywords) is not None:
            raise refusal("a kernel returns nothing; write its results to an ag.Out")

    captured, reads = evaluate(lambda: Trace(Builder(function.__name__, "tile"), block_shape), body)
    return guard_discarded(settled(captured)), reads
