"""CUDA graphs: a step of a small network takes longer to launch than to run."""

from collections.abc import Callable

import torch

from distlnl.labelling.table import Columns

_EAGER_CALLS = 3
"""cuDNN picks its kernels and the optimiser allocates its state before the recording."""


class Replay:
    """Calls a function of tensors a few times, then records it and replays the recording.

    The inputs keep their shapes, and all else that the function touches keeps its address.
    """

    def __init__(self, function: Callable[[Columns], None]) -> None:
        self._function, self._calls = function, 0
        self._inputs: Columns = {}
        self._graph = torch.cuda.CUDAGraph()
        self._stream = torch.cuda.Stream()

    def __call__(self, inputs: Columns) -> None:
        self._calls += 1
        if self._calls <= _EAGER_CALLS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._function(inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if not self._inputs:
            self._inputs = {name: torch.empty_like(value) for name, value in inputs.items()}
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._function(self._inputs)
        for name, value in inputs.items():
            self._inputs[name].copy_(value)
        self._graph.replay()
