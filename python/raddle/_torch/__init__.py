"""The back end of `torch.compile`. PyTorch finds it by an entry point: `import raddle` does not
load it.

AOTAutograd gives graphs of ATen operators with no mutation. `partition` cuts each into the parts
that raddle can lower and the rest, and a `Part` compiles and runs one.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func

from raddle._errors import UsageError
from raddle._program import Choices, schedule_of
from raddle._torch.decompositions import decompositions
from raddle._torch.part import Settings
from raddle._torch.partition import partition

_OPTIONS = ("precision", "schedule", "db", "show")


def backend(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`mode` chooses among Inductor's ways to be fast, and changes nothing here."""
    given = dict(options or {})
    for name in given.keys() - _OPTIONS:
        raise UsageError(f"raddle has no option {name!r}; it takes {', '.join(_OPTIONS)}")
    choices = Choices(precision=given.get("precision", "full"), db=given.get("db"))
    backward = Settings(choices, None, bool(given.get("show")))
    forward = backward._replace(schedule=schedule_of(given.get("schedule")))
    compiled: Callable[..., Any] = aot_autograd(
        inference_compiler=functools.partial(_compile, forward, True),
        fw_compiler=functools.partial(_compile, forward, False),
        bw_compiler=functools.partial(_compile, backward, False),
        decompositions=decompositions(),
    )(module, example_inputs)
    return compiled


def _compile(
    settings: Settings, is_inference: bool, module: torch.fx.GraphModule, _: Sequence[Any]
) -> Any:
    """Where gradients are needed the parameters will change, so none is packed."""
    parameters = set()
    if is_inference:
        facts = torch._guards.TracingContext.get().fw_metadata
        parameters = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
    return make_boxed_func(partition(module, parameters, settings))
