"""The options of a session and of a run. One that could change a result is never ignored."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from augend.errors import InputError, UnsupportedError
from augend.frontends.names import quoted
from augend.numerics.arguments import is_whole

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


def refuse(what: str, advice: str = "leave it out") -> NoReturn:
    raise UnsupportedError(f"Augend does not implement {what}; {advice}")


def check_entry(key: str, value: str) -> None:
    is_default = value == "0" or (key, value) == ("session.load_model_format", "ONNX")
    if not (key.startswith(_TUNING) or is_default):
        refuse(f"the config entry {quoted(key)} = {value!r}, which may change results")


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
        check_entry(key, value)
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
        refuse("denotations", "use add_free_dimension_override_by_name")

    def add_initializer(self, *arguments: Any) -> NoReturn:
        refuse("initializers in the options", "save them in the model")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer

    def register_custom_ops_library(self, path: str) -> NoReturn:
        refuse("custom operators", "export the model with standard ones")


@dataclass(slots=True)
class RunOptions:
    """`terminate` is read only as a run starts."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        check_entry(key, value)
