"""How a patch sits on its module, and how the two are copied and stored.

A patched module is given a subclass of its class, as torch does for a parametrisation. A forward
that was stored on the instance would stay bound to that instance, and a copy of the module would
then compute with the original's weights.

Pickles name `revive` and `PatchedForward`, so these are a stored format, with samples in
tests/stored/. No pickle says what a module computes: that is found out again after loading.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from armnorm._torch.call import PATCH, Patch, forward_for

_ORIGINAL = "_armnorm_original"


def original_class(module: Any) -> Any:
    return getattr(type(module), _ORIGINAL, type(module))


@lru_cache(maxsize=256)
def subclass_of(original: Any) -> Any:
    """The class that patched modules of the class `original` have."""

    def __reduce_ex__(self: Any, protocol: int) -> Any:
        """pickle cannot find the subclass by its name. So a pickle or copy is made as one of the
        original class, which `revive` then patches."""
        if PATCH not in vars(self):
            remove(self)
            return original.__reduce_ex__(self, protocol)
        make, arguments, *rest = original.__reduce_ex__(self, protocol)
        make, *arguments = (original if each is subclass else each for each in (make, *arguments))
        if rest and isinstance(rest[0], dict):
            rest[0] = {name: value for name, value in rest[0].items() if name != PATCH}
        return revive, (make, tuple(arguments)), *rest

    def __prepare_scriptable__(self: Any) -> Any:
        """torch.jit.script compiles a class's source, so the module gets its own class back."""
        remove(self)
        return getattr(original, "__prepare_scriptable__", lambda same: same)(self)

    def __setstate__(self: Any, state: Any) -> None:
        original.__setstate__(self, state)
        _drop_stored_forward(self)

    # Other libraries go by a class's name and module, as torch.fx does to find its leaves.
    members = {name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {f.__name__: f for f in (__reduce_ex__, __setstate__, __prepare_scriptable__)}
    members |= {"forward": forward_for(original), _ORIGINAL: original, "__slots__": ()}
    subclass = type(original)(original.__name__, (original,), members)
    return subclass


def patched_class(module: Any) -> Any:
    kind: Any = type(module)
    return kind if hasattr(kind, _ORIGINAL) else subclass_of(kind)


def install(module: Any) -> Patch:
    module.__class__ = patched_class(module)
    patch: Patch = vars(module).setdefault(PATCH, Patch())
    return patch


def remove(module: Any) -> None:
    """If another library has since derived a class from ours, the module keeps that class. Without
    its Patch, it runs the original forward."""
    vars(module).pop(PATCH, None)
    if _ORIGINAL in vars(type(module)):
        module.__class__ = original_class(module)


def revive(make: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """A copy of a patched module, still without its attributes."""
    module = make(*arguments)
    install(module)
    return module


class PatchedForward:
    """Pickles from before version 0.2.0 hold this object's forward, as a module's or by itself."""

    def __init__(self, module: Any) -> None:
        self.module = module
        install(module)
        _drop_stored_forward(module)

    def __setstate__(self, state: dict[str, Any]) -> None:
        PatchedForward.__init__(self, state["module"])

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return type(self.module).forward(self.module, *args, **kwargs)


def _drop_stored_forward(module: Any) -> None:
    """Takes a PatchedForward's forward off a module that an old pickle has given one."""
    if isinstance(getattr(vars(module).get("forward"), "__self__", None), PatchedForward):
        del vars(module)["forward"]
