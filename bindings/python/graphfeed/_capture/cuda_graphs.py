"""Captures consecutive CUDA graphs that share one memory pool."""

from __future__ import annotations

import contextlib
import functools
import gc
import warnings
from collections.abc import Callable
from types import TracebackType

import torch


@functools.cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _clear_library_caches() -> None:
    """Drop the tensors that torch shares between calls. A graph must use those of its own pool."""
    torch.clear_autocast_cache()
    torch._C._cuda_clearCublasWorkspaces()


def _set_sync_debug_mode(mode: int | str) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode(mode)


class GraphBuilder:
    """A context in which `begin_graph` and `end_graph` alternate.

    Between two graphs, the caller's stream is current and operations run as usual. Leaving the
    context during a capture discards that graph.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._pool = device, torch.cuda.graph_pool_handle()
        self._graph: torch.cuda.CUDAGraph | None = None
        #: torch releases a pool when its last graph is destroyed.
        self._finished_graphs: list[torch.cuda.CUDAGraph] = []
        self._capture_settings = contextlib.ExitStack()

    def __enter__(self) -> GraphBuilder:
        # The graphs' pool cannot use the blocks that torch has cached for uncaptured steps.
        torch.cuda.empty_cache()
        _clear_library_caches()
        return self

    def __exit__(
        self,
        error_class: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._graph is not None:
            with contextlib.suppress(RuntimeError):
                self._end_capture()
        _clear_library_caches()

    def begin_graph(self) -> None:
        with contextlib.ExitStack() as settings:
            # Beginning a capture writes the random generator's state, which replays use too.
            stream, caller_stream = (
                _get_capture_stream(self._device),
                torch.cuda.current_stream(self._device),
            )
            stream.wait_stream(caller_stream)
            settings.callback(caller_stream.wait_stream, stream)
            settings.enter_context(torch.cuda.device(self._device))
            settings.enter_context(torch.cuda.stream(stream))
            # A collection could destroy another graph, which would invalidate this capture.
            if gc.isenabled():
                gc.disable()
                settings.callback(gc.enable)
            graph = torch.cuda.CUDAGraph()
            # In the default mode, driver calls on other threads would invalidate the capture.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            # torch then reports a synchronization before the driver invalidates the capture.
            settings.callback(_set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
            _set_sync_debug_mode("error")
            self._graph, self._capture_settings = graph, settings.pop_all()

    def end_graph(self) -> Callable[[], None] | None:
        """Replay the graph once. Return what replays it again, or None if it has no kernels."""
        graph = self._end_capture()
        if graph is None:
            return None
        graph.replay()
        replay: Callable[[], None] = graph.replay
        return replay

    def _end_capture(self) -> torch.cuda.CUDAGraph | None:
        graph, self._graph = self._graph, None
        assert graph is not None
        with self._capture_settings, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                graph.capture_end()
            except RuntimeError:
                self._recover_from_invalid_capture()
                raise
        self._finished_graphs.append(graph)
        return None if any("Graph is empty" in str(item.message) for item in caught) else graph

    def _recover_from_invalid_capture(self) -> None:
        """Take torch's allocator and random generator out of their capture modes."""
        with contextlib.suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(self._device.index, self._pool)
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="thread_local")
        graph.capture_end()
