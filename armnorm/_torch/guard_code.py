"""Compiles a module's guards into the function that tests them before each call.

A norm usually follows a matrix product that has emptied the CPU's caches, so its time goes by how
many objects it touches. Straight-line code touches far fewer than a loop over the guards does.
The function for nn.LayerNorm has conditions such as these, where _1, _2 and so on are its globals:

    type(module) is _1
    _5.forward is _6
    _7['layer_norm'] is _8
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from armnorm._torch.guards import ABSENT, Guards, tensor_named

# Takes a module and its __dict__. Returns its weight and bias if its guards hold, and else None.
GuardFunction: TypeAlias = Callable[[Any, dict[str, Any]], tuple[Any, Any] | None]

_SOURCE = """
def check_guards(module, state):
    try:
        if {conditions}:
            parameters = state['_parameters']
            return {weight}, {bias}
    except Exception:  # Something has been deleted, or cannot be compared.
        pass
"""


def compile_guards(guards: Guards) -> GuardFunction:
    scope: dict[str, Any] = {"tensor_named": tensor_named}

    def name_of(value: Any) -> str:
        scope[name := f"_{len(scope)}"] = value
        return name

    conditions = [f"type(module) is {name_of(guards.kind)}"]
    for name, value in guards.attributes.items():
        if value is ABSENT:
            conditions.append(f"{name!r} not in state")
        else:  # Equal values are enough, since a model's layers share this function.
            known = name_of(value)
            is_equal = f"type(found) is {name_of(type(value))} and found == {known}"
            conditions.append(f"((found := state[{name!r}]) is {known} or {is_equal})")
    conditions += [f"state['_buffers'][{name!r}] is None" for name in guards.empty_buffers]
    for owner, name, value in guards.outside.values():
        place, is_dict = name_of(owner), isinstance(owner, dict)
        if value is ABSENT:
            is_there = f"{name!r} in {place}" if is_dict else f"hasattr({place}, {name!r})"
            conditions.append(f"not {is_there}")
        else:
            read = f"{place}[{name!r}]" if is_dict else f"{place}.{name}"
            conditions.append(f"{read} is {name_of(value)}")

    weight, bias = map(_read_parameter, (guards.weight, guards.bias))
    source = _SOURCE.format(conditions=" and ".join(conditions), weight=weight, bias=bias)
    defined: dict[str, GuardFunction] = {}  # Putting it in its own scope would make a cycle.
    exec(source, scope, defined)
    return defined["check_guards"]


def _read_parameter(name: str) -> str:
    if not name:
        return "None"
    is_registered = f"{name!r} not in state and {name!r} in parameters"
    return f"parameters[{name!r}] if {is_registered} else tensor_named(state, {name!r})"
