"""Stands in for the onnxruntime module: `import augend.onnxruntime as ort`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, NoReturn

from augend.driver.options import MOST_THREADS, resolve
from augend.driver.sessions import Port, Session
from augend.errors import InputError, UnsupportedError
from augend.frontends.names import listed, quoted
from augend.frontends.onnx.tensors import text
from augend.host.float_modes import in_default_modes
from augend.numerics.arguments import is_whole

__version__ = "1.24.0"
"""Clients compare this with ONNX Runtime's releases, to learn which calls they may use."""

_CPU = "CPUExecutionProvider"
_TUNING = (
    "ep.dynamic.",
    "mlas.disable_",
    "optimization.disable_specified_optimizers",
    "optimization.enable_cast_chain_elimination",
    "session.allow_released_opsets_only",
    "session.disable_",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op",
    "session.intra_op",
    "session.qdqisint8allowed",
    "session.strict_shape_type_inference",
    "session.use_",
    "session.x64quantprecision",  # It asks for exact integer sums, which ours always are.
    "memory.",
)
"""The starts of the config entries that only tune ONNX Runtime's own memory, threads and passes."""

_defaults: dict[str, Any] = {}
"""The options that this module's functions have set for later sessions."""

_Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _refuse(what: str, advice: str = "leave it out") -> NoReturn:
    raise UnsupportedError(f"Augend does not implement {what}; {advice}")


def _check_entry(key: str, value: str) -> None:
    is_default = value == "0" or (key, value) == ("session.load_model_format", "ONNX")
    if not (key.startswith(_TUNING) or is_default):
        _refuse(f"the config entry {quoted(key)} = {value!r}, which may change results")


@dataclass(slots=True)
class SessionOptions:
    """Augend uses `intra_op_num_threads` and the overrides of dimensions."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        _check_entry(key, value)
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise InputError(f"there is no config entry {quoted(key)}; add it first")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        if not is_whole(size) or size < 0:
            raise InputError(f"the size of {quoted(name)} must be a whole number, not {size!r}")
        self._sizes[name] = int(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> NoReturn:
        _refuse("denotations", "use add_free_dimension_override_by_name")

    def add_initializer(self, name: Any, value: Any) -> NoReturn:
        _refuse("initializers in the options", "save them in the model")

    add_external_initializers = add_initializer

    def register_custom_ops_library(self, path: str) -> NoReturn:
        _refuse("custom operators", "export the model with standard ones")


@dataclass(slots=True)
class RunOptions:
    """`terminate` is read only as a run starts."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        _check_entry(key, value)


def _node_arg(port: Port) -> NodeArg:
    kind = f"tensor({port.element})"
    kind = f"seq({kind})" if port.is_sequence else kind
    shape = [] if port.is_sequence else list(port.shape or ())
    return NodeArg(port.name, f"optional({kind})" if port.is_optional else kind, shape)


class InferenceSession:
    """Compiles an ONNX model. Further keywords are the options of `ag.load`."""

    @in_default_modes
    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: _Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        disabled_optimizers: object = None,
        enable_fallback: object = None,
        **options: Any,
    ) -> None:
        self._options = settings = sess_options or SessionOptions()
        if not hasattr(settings, "intra_op_num_threads"):
            raise InputError(f"sess_options must be a SessionOptions, not {settings!r}")
        if settings.enable_profiling:
            _refuse("enable_profiling", "`augend bench MODEL` times each layer")
        if settings.optimized_model_filepath:
            _refuse("optimized_model_filepath", "leave it out, as compiled models are cached")
        self.set_providers(providers, provider_options)
        if (threads := settings.intra_op_num_threads) > 0:
            options.setdefault("threads", min(threads, MOST_THREADS))
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None  # Some clients read this.
        self._session = Session(path_or_bytes, resolve(**_defaults | options), _overrides(settings))
        self._session.compile()
        self._places = {port.name: place for place, port in enumerate(self._session.outputs)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them. Any threads may call it."""
        if run_options is not None and run_options.terminate:
            raise InputError("the run's options say to terminate; clear that flag to run again")
        if type(input_feed) is not dict and not isinstance(input_feed, Mapping):
            raise InputError("the inputs must be a dict of arrays by name, as in {'x': x}")
        if not output_names:
            return self._session.run(input_feed)
        places = list(map(self._places.get, output_names))
        if None in places or isinstance(output_names, str):
            raise InputError(
                f"the model's outputs are {listed(list(map(quoted, self._places)))}, not "
                f"{output_names!r}; list some of those, or get inner tensors with "
                "ag.load(path, outputs=[...])"
            )
        results = self._session.run(input_feed)
        return [results[place] for place in places if place is not None]

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._session.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._session.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(_node_arg, self._session.overridable))

    def get_modelmeta(self) -> ModelMetadata:
        model = self._session.header
        return ModelMetadata(
            model.producer_name,
            model.graph.name,
            model.domain,
            model.doc_string,
            model.graph.doc_string,
            model.model_version,
            {text(entry.key): text(entry.value) for entry in model.metadata_props},
        )

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}}

    def set_providers(
        self,
        providers: _Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """As in ONNX Runtime, a provider that is not available is passed over with a warning."""
        if isinstance(providers, str):
            raise InputError(f"providers is a list, as in providers=[{_CPU!r}]")
        if provider_options and len(provider_options) != len(providers or ()):
            raise InputError("provider_options must have one dict for each of the providers")
        for provider in providers or ():
            if (name := provider if isinstance(provider, str) else provider[0]) != _CPU:
                warnings.warn(f"{name} is not available, so Augend uses the CPU", stacklevel=2)

    def disable_fallback(self) -> None:
        """There is one provider, so nothing to fall back on."""

    enable_fallback = disable_fallback

    def io_binding(self) -> NoReturn:
        _refuse("IO binding", "use run, which copies no arrays, or ag.load and out=")


def _overrides(settings: Any) -> dict[str, int]:
    """A client may pass ONNX Runtime's own options, whose entries can only be asked for by name."""
    if isinstance(settings, SessionOptions):
        return settings._sizes
    for key in (
        "session.set_denormal_as_zero",
        "optimization.enable_gelu_approximation",
        "mlas.enable_gemm_fastmath_arm64_bfloat16",
    ):
        try:
            value = settings.get_session_config_entry(key)
        except RuntimeError:
            continue
        _check_entry(key, value)
    return {}


def get_available_providers() -> list[str]:
    return [_CPU]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def set_seed(seed: int) -> None:
    """For the random operators of the sessions that are made after this."""
    _defaults["seed"] = seed


def set_default_logger_severity(level: int) -> None:
    """Augend keeps no log."""


def disable_telemetry_events() -> None:
    """Augend has no telemetry."""


set_default_logger_verbosity = set_default_logger_severity
enable_telemetry_events = disable_telemetry_events
