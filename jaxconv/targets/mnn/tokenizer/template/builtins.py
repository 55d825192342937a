"""Jinja's filters and tests and Python's methods, from the few that the runtime gets right.

Each function takes the code under construction, then its arguments as expressions.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from jaxconv.targets.mnn.tokenizer.template.code import Code, Unsupported

_Builtin = Callable[..., str]


def call(
    table: Mapping[str, _Builtin],
    name: str,
    code: Code,
    arguments: Sequence[str],
    keywords: Mapping[str, str],
) -> str:
    kind = "filter" if table is FILTERS else "test" if table is TESTS else "method"
    if name not in table:
        raise Unsupported(f"the {kind} {name}")
    try:
        inspect.signature(table[name]).bind(code, *arguments, **keywords)
    except TypeError:
        raise Unsupported(f"these arguments of the {kind} {name}") from None
    return table[name](code, *arguments, **keywords)


def as_text(code: Code, value: str) -> str:
    # The runtime holds an undefined value as a mapping, and prints other values as JSON.
    value = code.bind(value)
    return f"(({value} | string) if ({value} is defined) else '')"


def remainder(code: Code, value: str, divisor: str) -> str:
    """For a value that is not negative. The runtime does not parse `%`."""
    if code.legacy:
        return f"({value} % {divisor})"
    value = code.bind(value)
    return f"({value} - range(0, {value} + 1, {divisor})[-1])"


def equal(code: Code, left: str, right: str) -> str:
    if any(side[0] in "'0123456789" or side in ("none", "true", "false") for side in (left, right)):
        return f"({left} == {right})"
    return f"(({left} | tojson) == ({right} | tojson))"  # it compares mappings by size alone


def collect(code: Code, items: str, target: str, pick: Callable[[], tuple[str, str]]) -> str:
    """A list. Inside the loop over `items`, `pick` gives a condition and the value to add."""
    result = code.cell("[]")
    with code.block(f"for {target} in {items}"):
        condition, value = pick()
        with code.block(f"if {condition}"):
            code.tag(f"set {result} = {result} + [{value}]")
    return result


def _constant(argument: str) -> str:
    if not argument.startswith("'"):
        raise Unsupported("a computed attribute, filter or test name")
    return argument[1:-1]


def _attribute(item: str, name: str) -> str:
    if not all(part.isidentifier() for part in _constant(name).split(".")):
        raise Unsupported(f"the attribute {name}")
    return f"{item}.{_constant(name)}"


def _select_by(wanted: bool, code: Code, items: str, attribute: str | None, *test_call: str) -> str:
    item = code.name()

    def pick() -> tuple[str, str]:
        condition = item if attribute is None else _attribute(item, attribute)
        if test_call:
            condition = call(TESTS, _constant(test_call[0]), code, [condition, *test_call[1:]], {})
        return condition if wanted else f"(not {condition})", item

    return collect(code, items, item, pick)


def _select(wanted: bool, code: Code, items: str, *test_call: str) -> str:
    return _select_by(wanted, code, items, None, *test_call)


def _map(code: Code, items: str, *filter_call: str, attribute: str | None = None) -> str:
    item = code.name()

    def pick() -> tuple[str, str]:
        if attribute is not None:
            return "true", _attribute(item, attribute)
        if not filter_call:
            return "true", item
        return "true", call(FILTERS, _constant(filter_call[0]), code, [item, *filter_call[1:]], {})

    return collect(code, items, item, pick)


def _values(code: Code, mapping: str) -> str:
    key, value = code.name(), code.name()
    return collect(code, _items(code, mapping), f"{key}, {value}", lambda: ("true", value))


def _items(code: Code, mapping: str) -> str:
    mapping = code.bind(mapping)
    return f"(({mapping} | items) if {mapping} else [])"


def _join(code: Code, items: str, d: str = "''") -> str:
    separator, result, item = code.bind(d), code.cell("''"), code.name()
    with code.block(f"for {item} in {items}"):
        text = as_text(code, item)
        code.tag(f"set {result} = {result} + ('' if loop.first else {separator}) + {text}")
    return result


def _default(code: Code, value: str, default_value: str = "''", boolean: str = "false") -> str:
    value = code.bind(value)
    return f"({value} if ({value} if {boolean} else ({value} is defined)) else {default_value})"


def _length(code: Code, value: str) -> str:
    value = code.bind(value)
    return f"(({value} | length) if ({value} is defined) else 0)"


def _end(index: str, code: Code, items: str) -> str:
    items = code.bind(items)
    return f"({items}[{index}] if {items} else {code.name()})"  # a new name is undefined


def _to_json(code: Code, value: str, indent: str = "none", ensure_ascii: str = "false") -> str:
    if ensure_ascii != "false":
        raise Unsupported("tojson with ensure_ascii")
    return f"({value} | tojson)" if indent == "none" else f"({value} | tojson(indent={indent}))"


def _on_text(name: str, code: Code, value: str) -> str:
    if code.legacy and name == "capitalize":
        return f"({code.bind(as_text(code, value))}.capitalize())"
    return f"({as_text(code, value)} | {name})"


def _strip(name: str, code: Code, value: str, chars: str = "none") -> str:
    if not chars.isascii():  # the runtime strips bytes
        raise Unsupported(f"{name} of non-ASCII characters")
    return f"({code.bind(value)}.{name}({'' if chars == 'none' else chars}))"


def _has_affix(name: str, code: Code, value: str, affix: str) -> str:
    value = code.bind(value)
    if affix.startswith("'"):
        return f"({value}.{name}({affix}))"
    affix, item = code.bind(affix), code.name()
    choices = f"([{affix}] if ({affix} is string) else {affix})"
    return f"({collect(code, choices, item, lambda: (f'{value}.{name}({item})', item))} != [])"


def _replace(code: Code, value: str, old: str, new: str) -> str:
    if code.legacy:
        return _join(code, _split(code, value, old), new)
    return f"({code.bind(value)}.replace({old}, {new}))"


def _split(code: Code, value: str, sep: str, maxsplit: str | None = None) -> str:
    parts = code.bind(f"{code.bind(value)}.split({sep})")
    if maxsplit is None:
        return parts
    if not maxsplit.isdigit():
        raise Unsupported("split with a computed limit")
    rest = _join(code, f"{parts}[{maxsplit}:]", sep)
    return f"(({parts}[:{maxsplit}] + [{rest}]) if (({parts} | length) > {maxsplit}) else {parts})"


def _get(code: Code, mapping: str, key: str, default: str = "none") -> str:
    mapping = code.bind(mapping)
    return f"({mapping}[{key}] if ({key} in {mapping}) else {default})"


def _is(name: str, code: Code, value: str) -> str:
    return f"({value} is {name})"


def _is_mapping(code: Code, value: str) -> str:
    value = code.bind(value)
    return f"(({value} is defined) and ({value} is mapping))"


def _is_iterable(code: Code, value: str) -> str:
    value = code.bind(value)
    return f"(({value} is iterable) or ({value} is mapping))"


def _compare(operator: str, code: Code, left: str, right: str) -> str:
    return f"({left} {operator} {right})"


_CASES = {name: partial(_on_text, name) for name in ("capitalize", "lower", "upper")}
_CASES["title"] = _CASES["capitalize"]  # the same for one word, such as a role

FILTERS: dict[str, _Builtin] = {
    **_CASES,
    "count": _length,
    "d": _default,
    "default": _default,
    "first": partial(_end, "0"),
    "items": _items,
    "join": _join,
    "last": partial(_end, "-1"),
    "length": _length,
    "list": lambda code, items: _map(code, items),
    "map": _map,
    "reject": partial(_select, False),
    "rejectattr": partial(_select_by, False),
    "replace": lambda code, value, old, new: _replace(code, as_text(code, value), old, new),
    "reverse": lambda code, items: f"({_map(code, items)}[::-1])",
    "safe": as_text,
    "select": partial(_select, True),
    "selectattr": partial(_select_by, True),
    "string": as_text,
    "tojson": _to_json,
    "trim": lambda code, value, chars="none": _strip("strip", code, as_text(code, value), chars),
}

METHODS: dict[str, _Builtin] = {
    **_CASES,
    **{name: partial(_strip, name) for name in ("strip", "lstrip", "rstrip")},
    **{name: partial(_has_affix, name) for name in ("startswith", "endswith")},
    "get": _get,
    "items": _items,
    "join": lambda code, separator, items: _join(code, items, separator),
    "keys": lambda code, mapping: _map(code, mapping),
    "replace": _replace,
    "split": _split,
    "values": _values,
}

_NATIVE_TESTS = ("boolean", "defined", "false", "none", "number", "string", "true")
_ORDERINGS = {"lt": "<", "lteq": "<=", "le": "<=", "gt": ">", "gteq": ">=", "ge": ">="}

TESTS: dict[str, _Builtin] = {
    **{name: partial(_is, name) for name in _NATIVE_TESTS},
    **{name: partial(_compare, sign) for name, sign in _ORDERINGS.items()},
    **dict.fromkeys(("==", "eq", "equalto"), equal),
    **dict.fromkeys(("!=", "ne"), lambda code, a, b: f"(not {equal(code, a, b)})"),
    "even": lambda code, value: f"({remainder(code, value, '2')} == 0)",
    "in": partial(_compare, "in"),
    "iterable": _is_iterable,
    "mapping": _is_mapping,
    "notin": partial(_compare, "not in"),
    "odd": lambda code, value: f"({remainder(code, value, '2')} == 1)",
    "sequence": _is_iterable,
    "undefined": partial(_is, "not defined"),
}
