"""Gives the user's code one version of an attribute, and libraries another.

The rest of this package uses this to wrap numpy's functions in rules. A rule is a function that makes a call on the
original's behalf, and may change the arguments or the result (rules.py has the common ones).

The version is chosen when the attribute is looked up, not when it is called. Compiled code has no frame of its own, so
its calls seem to come from the user's frame; but that frame is then in the middle of a call, and not of a look-up.
"""

import ctypes
import dis
import functools
import importlib
import opcode
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from ...hooks import LIBRARIES

type Function = Callable[..., Any]
# A rule takes the original function, then the arguments and keywords of a call, and makes that call.
type Rule = Callable[[Function, tuple[Any, ...], dict[str, Any]], Any]

# The opcodes that look up an attribute. `from module import *` is an intrinsic.
_LOOK_UP_OPCODES = {opcode.opmap[name] for name in ("LOAD_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM", "CALL_INTRINSIC_1")}
_LOAD_ATTR, _PUSH_NULL = opcode.opmap["LOAD_ATTR"], opcode.opmap["PUSH_NULL"]
# The size of a LOAD_ATTR instruction with its inline cache.
_LOAD_ATTR_BYTES = 20
_TP_FLAGS_OFFSET = 84
_IMMUTABLE_TYPE = 1 << 8
# The folder of all repairs.
_REPAIRS_FOLDER = os.path.dirname(os.path.dirname(__file__)) + "/"
_frame = sys._getframe


def _bind(rule: Any, original: Function) -> Function:
    # Calling an object costs several times as much as calling its method.
    apply_rule = rule if isinstance(rule, FunctionType) else rule.__call__

    def function(*args: Any, **kwargs: Any) -> Any:
        return apply_rule(original, args, kwargs)

    return function


class Variant:
    """The version of a module's function that the user's code sees: the original, wrapped in a rule.

    A variant equals the original, which libraries look for in their tables. `address` is "module:name".
    """

    def __init__(self, original: Function, rule: Rule, address: str) -> None:
        self._original, self._rule, self._function, self._address = original, rule, _bind(rule, original), address
        functools.update_wrapper(self, original, updated=())
        self.__wrapped__ = getattr(original, "__wrapped__", original)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __eq__(self, other: object) -> bool:
        return other is self or self._original == other

    def __hash__(self) -> int:
        return hash(self._original)

    def __repr__(self) -> str:
        return repr(self._original)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._address, self._rule)


def _restore(address: str, rule: Rule) -> Variant:
    """Unpickles a `Variant`. Users' pickles hold this function's name, so the name must stay."""
    module, name = address.split(":")
    return Variant(getattr(importlib.import_module(module), name), rule, address)


def _rules_by_name(rules: Mapping[Rule, str]) -> dict[str, Rule]:
    """Inverts a table from each rule to the names that it applies to, which are separated by spaces."""
    return {name: rule for rule, names in rules.items() for name in names.split()}


def adapt_module(module: ModuleType, rules: Mapping[Rule, str], **values: object) -> None:
    """Shows the user's code the named functions wrapped in their rules, and `values` in place of their namesakes."""
    members = vars(module)
    for name, rule in _rules_by_name(rules).items():
        values[name] = Variant(members[name], rule, f"{module.__name__}:{name}")
    properties = {name: _module_property(members, name, value, is_for_any_use=True) for name, value in values.items()}

    def get_missing(_: ModuleType, name: str) -> Any:
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    # CPython's fast path for a module's attributes ignores properties, but is not taken if there is a `__getattr__`.
    members.setdefault("__getattr__", functools.partial(get_missing, module))
    # cloudpickle knows a module by its exact type.
    pickling = {"__reduce__": lambda _: (importlib.import_module, (module.__name__,))}
    module.__class__ = type("module", (ModuleType,), {**properties, **pickling})


def adapt_calls(module: ModuleType, rule: Rule, names: str) -> None:
    """Applies a rule to calls written as `module.name(...)` only, for objects that must keep their identity.

    `adapt_module` must have been called on the module.
    """
    members = vars(module)
    for name in names.split():
        setattr(
            type(module),
            name,
            _module_property(members, name, wrap_with_rule(rule, members[name]), is_for_any_use=False),
        )


def _is_looking_up(frame: FrameType) -> bool:
    """Returns whether the frame runs the user's code, and is in the middle of an attribute look-up."""
    code = frame.f_code
    if code.co_filename.startswith(LIBRARIES):
        return False
    # An `__array_function__` method is handed the original, and may ask `function is np.sum`.
    if code.co_name == "__array_function__":
        return _is_about_to_call(frame)
    if code.co_code[frame.f_lasti] in _LOOK_UP_OPCODES:
        return True
    return "getattr" in code.co_names and frame.f_lasti in _calls_of_getattr(code)


@functools.lru_cache(256)
def _calls_of_getattr(code: CodeType) -> set[int]:
    """Returns the offset of each call of `getattr`: the first CALL that begins where that name does in the source."""
    names, calls = set(), set()
    for instruction in dis.get_instructions(code):
        start = instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and instruction.argval == "getattr":
            names.add(start)
        elif instruction.opname == "CALL" and start in names:
            names.remove(start)
            calls.add(instruction.offset)
    return calls


def _is_about_to_call(frame: FrameType) -> bool:
    """Returns whether the frame runs the user's code, and is looking up an attribute in order to call it."""
    if frame.f_code.co_filename.startswith(LIBRARIES):
        return False
    code, at = frame.f_code.co_code, frame.f_lasti
    return code[at] == _LOAD_ATTR and (code[at + 1] & 1 == 1 or code[at + _LOAD_ATTR_BYTES] == _PUSH_NULL)


def _module_property(members: dict[str, Any], name: str, variant: object, *, is_for_any_use: bool) -> property:
    """Returns a property that gives the user's code `variant`: for any use, or only to call it at once.

    The getter runs for each call of numpy in a user's loop, so `_is_about_to_call` is inlined in it.
    """
    original = members[name]
    # A look-up that only leads to a call needs no object that passes for the original.
    to_call = variant._function if isinstance(variant, Variant) else variant

    def get(_: ModuleType) -> Any:
        value, frame = members[name], _frame(1)
        code = frame.f_code
        if value is not original or code.co_filename.startswith(LIBRARIES):
            return value
        instructions, at = code.co_code, frame.f_lasti
        if instructions[at] == _LOAD_ATTR and (
            instructions[at + 1] & 1 or instructions[at + _LOAD_ATTR_BYTES] == _PUSH_NULL
        ):
            return to_call
        return variant if is_for_any_use and _is_looking_up(frame) else value

    def assign(_: ModuleType, value: object) -> None:
        members[name] = original if value is variant else value

    return property(get, assign, lambda _: members.pop(name))


class _MethodVariant:
    """A descriptor that gives the user's code a method wrapped in a rule, and libraries the original."""

    def __init__(self, original: Any, rule: Rule) -> None:
        self._original, self._variant = original, wrap_with_rule(rule, original)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is not None:
            frame = _frame(1)
            code = frame.f_code
            if not code.co_filename.startswith(LIBRARIES) and (
                # The commonest case of `_is_looking_up`, inlined for speed.
                (code.co_code[frame.f_lasti] == _LOAD_ATTR and code.co_name != "__array_function__")
                or _is_looking_up(frame)
            ):
                return MethodType(self._variant, instance)
        return self._original.__get__(instance, owner)


def adapt_methods(cls: type, rules: Mapping[Rule, str]) -> None:
    """Shows the user's code the named methods wrapped in their rules."""
    for name, rule in _rules_by_name(rules).items():
        set_type_attribute(cls, name, _MethodVariant(getattr(cls, name), rule))


def wrap_with_rule(rule: Rule, original: Function) -> Function:
    """Returns `original` wrapped in a rule that applies whoever calls it."""
    return functools.wraps(original)(_bind(rule, original))


def set_type_attribute(cls: type, name: str, value: object) -> None:
    """Sets an attribute of a type, even of one written in C."""
    flags = ctypes.c_ulong.from_address(id(cls) + _TP_FLAGS_OFFSET)
    assert flags.value == cls.__flags__
    immutable = flags.value & _IMMUTABLE_TYPE
    flags.value &= ~_IMMUTABLE_TYPE
    try:
        setattr(cls, name, value)
    finally:
        flags.value |= immutable


def redirect_warnings() -> None:
    """Makes a warning that would name a line of the repairs name the line that called them."""
    show = vars(warnings)["_showwarnmsg"]

    def show_for_caller(warning: warnings.WarningMessage) -> None:
        if not warning.filename.startswith(_REPAIRS_FOLDER):
            show(warning)
            return
        frame: FrameType = _frame(1)
        while frame.f_back and frame.f_code.co_filename != warning.filename:
            frame = frame.f_back
        # Our line must not count as having warned, since it stands for many.
        frame.f_globals.pop("__warningregistry__", None)
        while frame.f_back and frame.f_code.co_filename.startswith(_REPAIRS_FOLDER):
            frame = frame.f_back
        module, registry = frame.f_globals.get("__name__", ""), frame.f_globals.setdefault("__warningregistry__", {})
        warnings.warn_explicit(
            warning.message, warning.category, frame.f_code.co_filename, frame.f_lineno, module, registry
        )

    vars(warnings)["_showwarnmsg"] = show_for_caller
    # A DeprecationWarning is shown only for `__main__`, and would be dropped before it could be redirected there.
    warnings.filterwarnings("always", category=DeprecationWarning, module=str(__package__))
