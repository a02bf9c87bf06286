"""Stands in for the onnxruntime module: `import augend.onnxruntime as ort`."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from augend.driver.options import MOST_THREADS, resolve
from augend.driver.sessions import Port, Session
from augend.errors import InputError
from augend.frontends.names import listed, quoted
from augend.frontends.onnx.tensors import text
from augend.host.float_modes import in_default_modes
from augend.onnxruntime.foreign import overrides
from augend.onnxruntime.options import ExecutionMode as ExecutionMode
from augend.onnxruntime.options import ExecutionOrder as ExecutionOrder
from augend.onnxruntime.options import GraphOptimizationLevel as GraphOptimizationLevel
from augend.onnxruntime.options import RunOptions as RunOptions
from augend.onnxruntime.options import SessionOptions as SessionOptions
from augend.onnxruntime.options import refuse
from augend.onnxruntime.values import IOBinding as IOBinding
from augend.onnxruntime.values import OrtValue as OrtValue

__version__ = "1.24.0"
"""Clients compare this with ONNX Runtime's releases, to learn which calls they may use."""

_CPU = "CPUExecutionProvider"

_defaults: dict[str, Any] = {}
"""The options that this module's functions have set for later sessions."""

_Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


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
            refuse("enable_profiling", "`augend bench MODEL` times each layer")
        if settings.optimized_model_filepath:
            refuse("optimized_model_filepath", "leave it out, as compiled models are cached")
        self.set_providers(providers, provider_options)
        if (threads := settings.intra_op_num_threads) > 0:
            options.setdefault("threads", min(threads, MOST_THREADS))
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None  # Some clients read this.
        sizes = partial(overrides, settings)
        self._session = Session(path_or_bytes, resolve(**_defaults | options), sizes)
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

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """A new thread gives `callback` the outputs, `user_data` and an error's text or ""."""

        def work(feed: Mapping[str, Any]) -> None:
            try:
                results, problem = self.run(output_names, feed, run_options), ""
            except Exception as error:  # Otherwise the client would wait for ever.
                results, problem = [], f"{type(error).__name__}: {error}"
            callback(results, user_data, problem)

        threading.Thread(target=work, args=(dict(input_feed),)).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(partial(self.run, run_options=run_options))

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
