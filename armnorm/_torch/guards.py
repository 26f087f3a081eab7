"""The guards of a trace: all that a module's forward depends on, besides its input.

A trace shows what a forward did once. It does the same next time only if its code, the attributes
that it reads and the globals that it reads are the same. So these are listed here, from the names
in its code, and csrc/python/guards.c compares them before each call. What could change unseen,
such as a config object, cannot be guarded: a forward that needs one is left alone.
"""

import builtins
import dis
import enum
import numbers
import sys
import warnings
from functools import lru_cache
from itertools import chain
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

ABSENT = object()
_BIAS_NAMES = ("bias", "beta", "b", "shift", "offset")
_CONSTANTS = (numbers.Number, str, enum.Enum, torch.dtype, torch.device, torch.memory_format)
_PURE_BUILTINS = """abs all any bool enumerate float int isinstance len list max min range repr
    reversed slice sorted str sum super tuple type zip""".split()  # noqa: SIM905


class Unrecognized(Exception):
    """Says why a module, or one call of it, is left to PyTorch."""


class Guards:
    """What a module's forward depends on, with the present values. Modules with equal guards
    perform the same operations.

    `original` is the module's own class, whose forward is read. `kind` is the class that it has
    once it is patched. If something cannot be guarded, `refusal` says what.
    """

    def __init__(self, module: Any, kind: type, original: Any) -> None:
        self.kind, self.original = kind, original
        self.attributes: dict[str, Any] = {}  # in the module's __dict__, or ABSENT from it
        self.empty_buffers: list[str] = []  # the names of buffers that must stay None
        # Globals, class attributes and the like, as (owner, name, value). An owner may be a dict.
        self.outside: dict[tuple[int, str], tuple[Any, str, Any]] = {}
        self.parameters: list[str] = []  # the names of its tensors, buffers included
        self.names: set[str] = set()  # of the attributes and functions that the code mentions
        self.refusal: str | None = None
        try:
            self._follow(module, original, "forward")
            self._attribute_hooks(module)
            if (count := len(self.parameters)) > 2:
                raise Unrecognized(
                    f"its forward uses {count} parameters or buffers, and a norm has two at most"
                )
        except Unrecognized as reason:
            self.refusal = str(reason)
        except Exception as error:  # from a descriptor, say, or a variable that is not yet set
            self.refusal = f"what its forward depends on cannot be read: {error}"

        # A call must fetch the weight and the bias before it knows the formula. So their roles are
        # guessed here, by name and then by order. A trace refuses the module if the guess is wrong.
        order = [*module._parameters, *self.parameters]
        names = sorted(self.parameters, key=lambda name: (name in _BIAS_NAMES, order.index(name)))
        only_bias = len(names) == 1 and names[0] in _BIAS_NAMES
        self.weight, self.bias, *_ = [*[""] * only_bias, *names, "", ""]

    def _identity(self) -> tuple[Any, ...]:
        own = repr((self.attributes, self.empty_buffers, self.weight, self.bias))
        return self.kind, own, *(id(value) for _, _, value in self.outside.values())

    def __hash__(self) -> int:
        return hash(self._identity())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Guards) and self._identity() == other._identity()

    def pack(self) -> tuple[Any, ...]:
        """The guards as csrc/python/guards.c tests them."""
        packed = [self.kind, ABSENT, self.weight or None, self.bias or None]
        packed += "_parameters", "_buffers"
        for name, value in self.attributes.items():
            packed += None, name, value
        for name in self.empty_buffers:
            packed += "_buffers", name, None
        return *packed, *chain(*self.outside.values())

    def stand_in(self, parameters: dict[str, Any]) -> Any:
        """A module that has nothing but what is guarded, so that a trace can depend on no more."""
        module: Any = object.__new__(self.kind)
        vars(module).update(pair for pair in self.attributes.items() if pair[1] is not ABSENT)
        vars(module).update(dict.fromkeys(self.empty_buffers), **parameters)
        return module

    def _attribute_hooks(self, module: Any) -> None:
        """A class may override how attributes are looked up, and so what its forward reads."""
        for name in ("__getattr__", "__getattribute__"):
            try:
                self._attribute(module, name)
            except Unrecognized:
                raise Unrecognized(
                    f"its class has its own {name}, so armnorm cannot tell what its forward reads"
                ) from None

    def _attribute(self, module: Any, name: str) -> None:
        """Guards self.name. The code does not show which object is self, so this is done for every
        attribute that it takes of anything."""
        self.names.add(name)
        if name in ("forward", *self.attributes, *self.parameters):
            return
        if name in ("__dict__", "_parameters"):
            raise _could_change(f"self.{name}")
        own = vars(module).get(name, ABSENT)
        in_class = _defined_in(self.kind, name) is not _defined_in(nn.Module, name)
        is_tensor = isinstance(_tensor_named(vars(module), name), Tensor)
        if not in_class and (is_tensor or (own is ABSENT and name in module._parameters)):
            self.parameters.append(name)
        elif own is ABSENT and module._buffers.get(name, ABSENT) is None:
            self.attributes[name] = ABSENT
            self.empty_buffers.append(name)
        elif not _is_constant(own) or name in module._buffers or name in module._modules:
            raise _could_change(f"self.{name}")
        elif in_class or own is not ABSENT:
            self.attributes[name] = own
            if in_class:
                self._follow(module, self.kind, name, path=f"self.{name}")

    def _follow(self, module: Any, owner: Any, name: str, *rest: str, path: str = "") -> None:
        """Guards owner.name, then its attributes `rest`, as in torch.nn.functional.layer_norm, and
        then all that the last one depends on. `path` is what a refusal calls it."""
        if isinstance(owner, ModuleType) and name in vars(owner):
            owner = vars(owner)
        is_new = (id(owner), name) not in self.outside
        value, path = self._guard(owner, name), path or name
        if isinstance(value, FunctionType | BuiltinFunctionType):
            self.names.add(value.__name__)
        if rest and isinstance(value, ModuleType | type):
            self._follow(module, value, *rest, path=f"{path}.{rest[0]}")
        elif isinstance(value, property):
            self._follow(module, value, "fget", path=path)
        elif isinstance(value, FunctionType):
            if is_new:
                self._guard_code(value)
                if not _is_operation(value):
                    self._read(module, value)
        elif not (_is_constant(value) or _is_operation(value) or self._is_own_class(value)):
            raise _could_change(path)

    def _is_own_class(self, value: Any) -> bool:
        return any(value is base for base in self.kind.__mro__)

    def _guard(self, owner: Any, name: str) -> Any:
        """Guards a dict's item or an object's attribute, and returns its value."""
        value = owner.get(name, ABSENT) if isinstance(owner, dict) else getattr(owner, name, ABSENT)
        self.outside[id(owner), name] = owner, name, value
        return value

    def _guard_code(self, function: FunctionType) -> None:
        """Reloaders such as IPython's change a function's code and defaults in place."""
        self._guard(function, "__code__")
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._guard(function, name)
        for name in function.__kwdefaults__ or ():
            self._guard(function.__kwdefaults__, name)

    def _read(self, module: Any, function: FunctionType) -> None:
        """Guards all that a function's bytecode reads, and refuses one that has side effects."""
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        if not _is_constant(defaults):
            raise _could_change(f"a default argument of {function.__name__}")
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        steps = _instructions(function.__code__)
        # A trace refuses an operation by raising an error, so the forward must not catch any.
        # From Python 3.11 on, each `with` block also has a handler, and that one is harmless.
        kinds = [kind for kind, *_ in steps]
        if "SETUP_FINALLY" in kinds or kinds.count("PUSH_EXC_INFO") > kinds.count(
            "WITH_EXCEPT_START"
        ):
            raise Unrecognized("its forward catches exceptions; do that around the module")

        for kind, name, *rest in steps:
            if kind == "LOAD_GLOBAL" and name in function.__globals__:
                self._follow(module, function.__globals__, name, *rest)
            elif kind == "LOAD_GLOBAL" and not _is_pure_builtin(name):
                raise _does_more(f"calls {name}")
            elif kind == "LOAD_DEREF" and name in cells and name != "__class__":
                self._follow(module, cells[name], "cell_contents", *rest, path=name)
            elif kind in ("STORE_ATTR", "STORE_GLOBAL") or (
                kind == "STORE_DEREF" and name in cells
            ):
                raise _does_more(f"assigns to {name}")
            elif kind == "IMPORT_NAME" and name in sys.modules and not _is_torch(name):
                raise _could_change(name)
            for attribute in rest:
                self._attribute(module, attribute)
                for base in self.original.__mro__[1:] if ["LOAD_GLOBAL", "super"] in steps else ():
                    if attribute in vars(base) and base not in nn.Module.__mro__:
                        self._follow(module, base, attribute)


def _tensor_named(state: dict[str, Any], name: str) -> Any:
    """An attribute, parameter or buffer of the module with this __dict__; or else ABSENT."""
    for place in (state, state["_parameters"], state["_buffers"]):
        if name in place:
            return place[name]
    return ABSENT


@lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[list[str]]:
    """For each instruction: its kind, its argument, and the attributes then taken of its result."""
    steps: list[list[str]] = []
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            steps += map(list, _instructions(step.argval))
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            steps[-1].append(step.argval)
        elif step.opname != "EXTENDED_ARG":
            steps.append([step.opname, str(step.argval)])
    return steps


def _could_change(what: str) -> Unrecognized:
    return Unrecognized(
        f"its forward depends on {what}, which could change unnoticed; "
        "only a module that holds the norm alone can be patched"
    )


def _does_more(what: str) -> Unrecognized:
    return Unrecognized(f"its forward {what}, which armnorm would leave out; do that in a hook")


def _defined_in(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), ABSENT)


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or value is ABSENT or isinstance(value, _CONSTANTS)


def _is_torch(module_name: str) -> bool:
    return module_name.partition(".")[0] == "torch"


def _is_operation(value: Any) -> bool:
    """Whether this has no state of its own, or does only what a trace sees."""
    if isinstance(value, FunctionType):
        return any(value.__globals__ is vars(home) for home in (nn.functional, torch.functional))
    if isinstance(value, BuiltinFunctionType):
        on_tensors = value is getattr(torch._C._VariableFunctions, value.__name__, None)
        return on_tensors or value.__module__ in ("math", "torch._C._nn") or value is warnings.warn
    return isinstance(value, type) and _is_torch(value.__module__)


def _is_pure_builtin(name: str) -> bool:
    value = getattr(builtins, name, None)
    return name in _PURE_BUILTINS or (isinstance(value, type) and issubclass(value, Exception))
