"""Running a step once on symbols, and from then on only repeating the launches that it made.

All the scalar arithmetic between two passes becomes one small kernel, which also adds up the sums
of the passes before it. So a step of two passes is four launches.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from surestep._core import Value
from surestep.torch._runtime.buckets import Bucket
from surestep.torch._runtime.passes import Advance, Task, TensorPasses
from surestep.torch._runtime.statistics import Statistics, running
from surestep.torch._runtime.tracing import Shape, Symbol, as_symbol, in_order, input_from
from surestep.torch._runtime.triton.backend import TritonBackend
from surestep.torch._runtime.triton.launching import define, launch, statements, upload


class RecordedPasses(TensorPasses):
    """An input is a tensor, a vector to add up, or the index of an argument: the loss or an lr."""

    _recorded_for: Any = None
    _actions: list[Callable[[], Any]]

    def scalar(self, value: Value) -> Value:
        return as_symbol(value)

    def call(self, function: Callable[[Any], Any], *values: Value) -> list[Value]:
        vector, kept = self._computed(values), list[Tensor]()

        def action() -> None:
            results = function(vector)
            if results is not None and len(results):
                results = results if isinstance(results, Tensor) else self._packed(results)
                kept[:] = [kept[0].copy_(results) if kept else results.double().clone()]

        self._record(action)
        return [input_from(each) for results in kept for each in results]

    def _step(
        self, advance: Advance, statistics: Statistics, given: list[Value], options: Any
    ) -> None:
        self._arguments = list(map(self._argument, given))
        # An lr that is 0 on the host, like an option, may change what the step does.
        kinds = [isinstance(each, Tensor) or bool(each) for each in given[1:]]
        key = [*map(type, self._arguments), kinds, self.edited, options]
        if self._recorded_for == [*key, _identities(statistics)]:
            for action in self._actions:
                action()
            return
        self._recorded_for, self._actions = None, []
        homes = self._homes(statistics)
        old = {name: input_from(home) for name, home in homes.items()}
        new = self._advanced(advance, statistics, old, list(map(input_from, range(len(given)))))
        self._compute(new, list(homes.values()))
        self._recorded_for = [*key, _identities(statistics)]

    def _argument(self, value: Value) -> Tensor | int:
        """Triton would pass a float in single precision, so it travels as its bits."""
        if isinstance(value, Tensor) and (not value.is_cpu or self.device.type == "cpu"):
            return value.to(self.device)
        return _bits(float(value))

    def _record(self, action: Callable[[], Any]) -> None:
        action()
        self._actions.append(action)

    def _run(self, tasks: list[Task]) -> list[tuple[int, Sequence[Value]]]:
        lists = [values for *_, values in tasks]
        vectors = self._computed(list(chain.from_iterable(lists))).split(list(map(len, lists)))
        found: list[tuple[int, Sequence[Value]]] = []
        own = defaultdict(list)
        for (bucket, shape, _), values in zip(tasks, vectors, strict=False):
            if isinstance(bucket.backend, TritonBackend) and bucket.backend.device == self.device:
                own[bucket.shards, shape].append((bucket, values))
            else:
                found.append((bucket.shards, self.call(partial(_run_apart, bucket, shape, values))))
        # Buckets share one table of sums, or many groups would make the next kernel long.
        for (shards, shape), pairs in own.items():
            counts = [bucket.backend.segment_count for bucket, _ in pairs]
            sums = pairs[0][0].backend.new_sums(shape, sum(counts))
            for (bucket, values), part in zip(pairs, sums.split(counts, 1), strict=True):
                self._record(partial(bucket.backend.launch, shape, values, part))
                self._record(partial(bucket.after, shape))
            found.append((shards, list(map(input_from, sums))))
        return found

    def _computed(self, values: Sequence[Value]) -> Tensor:
        """Return a vector that will have these values at this point of each step."""
        if not any(isinstance(each, Symbol) for each in values):
            return upload(self.device, list(map(_bits, values))).view(torch.float64)
        vector = torch.empty(len(values), dtype=torch.float64, device=self.device)
        self._compute(values, vector.unbind())
        return vector

    def _compute(self, values: Sequence[Value], targets: Sequence[Tensor]) -> None:
        """Numbers and addresses come from a table, so that other options need no other kernel."""
        words: list[int] = []

        def word(value: int) -> str:
            words.append(value)
            return f"tl.load(table + {len(words) - 1})"

        def pointer(tensor: Tensor) -> str:
            return f"{word(tensor.data_ptr())}.to(tl.pointer_type(tl.float64))"

        def leaf(symbol: Symbol) -> str:
            source = symbol.source
            if symbol.operation == "number":
                return f"{word(_bits(source))}.to(tl.float64, bitcast=True)"
            if isinstance(source, Tensor):
                at = pointer(source)
                return f"total({at}, {word(len(source))})" if source.ndim else f"tl.load({at})"
            if isinstance(self._arguments[source], Tensor):
                return f"tl.load(argument{source}).to(tl.float64)"
            return f"argument{source}.to(tl.int64).to(tl.float64, bitcast=True)"

        symbols = in_order(results := list(map(as_symbol, values)))
        body, names = statements(symbols, leaf)
        # Every thread must have read the old statistics before one of them is replaced.
        body.append("tl.debug_barrier()")
        body += [
            f"tl.store({pointer(to)}, {names[r]})" for to, r in zip(targets, results, strict=True)
        ]
        annotations = ("" if isinstance(each, Tensor) else ": tl.int64" for each in self._arguments)
        parameters = ["table", *(f"argument{k}{each}" for k, each in enumerate(annotations))]
        kernel, table = define("scalars", parameters, body), upload(self.device, words)
        self._record(partial(self._launch, kernel, table, (symbols, targets)))

    def _launch(self, kernel: Any, table: Tensor, _addressed: Any) -> None:
        """The last argument keeps alive the tensors whose addresses are in the table."""
        launch(kernel, self.device, 1, table, *self._arguments, warps=4)


def _bits(number: float) -> int:
    return array("q", array("d", [number]).tobytes())[0]


def _run_apart(bucket: Bucket, shape: Shape, values: Tensor, _: Any) -> Sequence[Value]:
    return bucket.run(shape, values)


def _identities(statistics: Statistics) -> list[int]:
    return [id(statistics[name]) for name in running(statistics)]
