"""Jinja expressions in the runtime's terms. One may need statements, which are written first."""

from collections.abc import Callable, Mapping

from jinja2 import nodes

from jaxconv.targets.mnn.tokenizer.template import builtins
from jaxconv.targets.mnn.tokenizer.template.builtins import FILTERS, METHODS, TESTS
from jaxconv.targets.mnn.tokenizer.template.code import UNSUPPORTED, Code, Unsupported, literal

# raise_exception is unknown to the runtime, which has no way to fail, and so does nothing.
_FUNCTIONS = ("namespace", "raise_exception", "range", "strftime_now")
_LOOP_FIELDS = ("first", "index", "index0", "last", "length")


class Expressions:
    def __init__(self, code: Code, macros: Mapping[str, nodes.Macro]) -> None:
        self._code = code
        self._macros = macros
        self.sequences: list[str] = []  # what each enclosing loop runs over

    def value(self, node: nodes.Node) -> str:
        try:
            return self._value(node)
        except Unsupported as error:
            return self._code.gap(str(error))

    def text(self, node: nodes.Node) -> str:
        value = self.value(node)
        return value if _is_text(node) else builtins.as_text(self._code, value)

    def condition(self, node: nodes.Node) -> str:
        """An expression of which only the truth matters."""
        if not isinstance(node, nodes.And | nodes.Or):
            return self.value(node)
        left = self.condition(node.left)
        reached = left if isinstance(node, nodes.And) else f"(not {left})"
        return f"({left} {node.operator} {self._only_if(reached, self.condition, node.right)})"

    def _only_if(self, condition: str, lower: Callable[[nodes.Node], str], node: nodes.Node) -> str:
        with self._code.block(f"if {condition}", optional=True):
            return lower(node)

    def _value(self, node: nodes.Node) -> str:
        code, value = self._code, self.value
        match node:
            case nodes.Const():
                return literal(node.value)
            case nodes.TemplateData():
                return literal(node.data)
            case nodes.Name():
                return node.name
            case nodes.List() | nodes.Tuple():
                return f"[{', '.join(map(value, node.items))}]"
            case nodes.Dict():
                pairs = (f"{value(pair.key)}: {value(pair.value)}" for pair in node.items)
                return f"{{ {', '.join(pairs)} }}"
            case nodes.Getattr():
                return self._attribute(node.node, node.attr)
            case nodes.Getitem():
                return self._item(node)
            case nodes.Not():
                return f"(not {self.condition(node.node)})"
            case nodes.Neg():
                return f"(-{value(node.node)})"
            case nodes.Add() | nodes.Sub():
                return f"({value(node.left)} {node.operator} {value(node.right)})"
            case nodes.Mod() if not _is_text(node.left):
                return builtins.remainder(code, value(node.left), value(node.right))
            case nodes.And() | nodes.Or():  # the runtime's operators give only true or false
                left = code.bind(value(node.left))
                reached = left if isinstance(node, nodes.And) else f"(not {left})"
                return f"({self._only_if(reached, value, node.right)} if {reached} else {left})"
            case nodes.BinExpr():
                raise Unsupported(f"the operator {node.operator}")
            case nodes.Concat():
                return f"({' + '.join(map(self.text, node.nodes))})"
            case nodes.CondExpr():
                test = self.condition(node.test)
                yes = self._only_if(test, value, node.expr1)
                no = self._only_if(f"(not {test})", value, node.expr2) if node.expr2 else None
                return f"({yes} if {test} else {no or code.name()})"
            case nodes.Compare():
                sides = [value(node.expr), *(value(operand.expr) for operand in node.ops)]
                tests = (TESTS[op.op](code, *sides[n : n + 2]) for n, op in enumerate(node.ops))
                return f"({' and '.join(tests)})"
            case nodes.Test(name="defined" | "undefined", node=nodes.Getitem() as item) if (
                _field_name(item) is None
            ):
                return self._has_item(item, node.name == "defined")
            case nodes.Filter() | nodes.Test() if node.node is not None:
                table = FILTERS if isinstance(node, nodes.Filter) else TESTS
                return self._builtin(table, node.name, node.node, node)
            case nodes.Call(node=nodes.Getattr() as method):
                return self._builtin(METHODS, method.attr, method.node, node)
            case nodes.Call(node=nodes.Name() as function):
                return self._call(function.name, node)
        raise Unsupported(f"{type(node).__name__} expressions")

    def _attribute(self, owner: nodes.Node, name: str) -> str:
        if isinstance(owner, nodes.Name) and owner.name == "loop" and self.sequences:
            items, undefined = self.sequences[-1], self._code.name()
            fields = {field: f"loop.{field}" for field in _LOOP_FIELDS} | {
                "nextitem": f"({undefined} if loop.last else {items}[loop.index])",
                "previtem": f"({undefined} if loop.first else {items}[loop.index0 - 1])",
                "revindex": "(loop.length - loop.index0)",
                "revindex0": "(loop.length - loop.index)",
            }
            if name not in fields:
                raise Unsupported(f"loop.{name}")
            return fields[name]
        return f"{self._code.bind(self.value(owner))}.{name}"

    def _item(self, node: nodes.Getitem) -> str:
        # A missing attribute is undefined, as it should be; a missing item is "".
        if name := _field_name(node):
            return self._attribute(node.node, name)
        owner = self._code.bind(self.value(node.node))
        if not isinstance(node.arg, nodes.Slice):
            return f"{owner}[{self.value(node.arg)}]"
        bounds = (node.arg.start, node.arg.stop, node.arg.step)
        part = ":".join(self.value(bound) if bound else "" for bound in bounds).removesuffix(":")
        return f"({UNSUPPORTED}('a slice of a string') if ({owner} is string) else {owner}[{part}])"

    def _has_item(self, node: nodes.Getitem, wanted: bool) -> str:
        owner, key = self._code.bind(self.value(node.node)), self._code.bind(self.value(node.arg))
        size = f"({owner} | length)"
        in_range = f"(({key} is number) and ({key} < {size}) and (({key} + {size}) >= 0))"
        present = f"(({key} in {owner}) if ({owner} is mapping) else {in_range})"
        return present if wanted else f"(not {present})"

    def _arguments(
        self, node: nodes.Call | nodes.Filter | nodes.Test
    ) -> tuple[list[str], dict[str, str]]:
        if node.dyn_args or node.dyn_kwargs:
            raise Unsupported("starred arguments")
        keywords = {str(keyword.key): self.value(keyword.value) for keyword in node.kwargs}
        return list(map(self.value, node.args)), keywords

    def _builtin(
        self,
        table: Mapping[str, Callable[..., str]],
        name: str,
        subject: nodes.Node,
        node: nodes.Call | nodes.Filter | nodes.Test,
    ) -> str:
        first = self.value(subject)
        arguments, keywords = self._arguments(node)
        return builtins.call(table, name, self._code, [first, *arguments], keywords)

    def _call(self, name: str, node: nodes.Call) -> str:
        arguments, keywords = self._arguments(node)
        if name in self._macros:
            # The runtime ignores defaults, and would take an omitted argument from the caller.
            macro = self._macros[name]
            defaults = [None] * (len(macro.args) - len(macro.defaults)) + macro.defaults
            for parameter, default in list(zip(macro.args, defaults, strict=True))[
                len(arguments) :
            ]:
                if parameter.name not in keywords:
                    keywords[parameter.name] = self.value(default) if default else self._code.name()
        elif name not in _FUNCTIONS or (name == "namespace" and arguments):
            raise Unsupported(f"the function {name}")
        named = (f"{key}={value}" for key, value in keywords.items())
        return f"{name}({', '.join([*arguments, *named])})"


def _field_name(node: nodes.Getitem) -> str | None:
    """The key of `x['key']`, if `x.key` means the same."""
    key = node.arg.value if isinstance(node.arg, nodes.Const) else None
    if isinstance(key, str) and key.isascii() and key.isidentifier() and not hasattr(dict, key):
        return key
    return None


def _is_text(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Add):
        return _is_text(node.left) or _is_text(node.right)
    if isinstance(node, nodes.Const):
        return isinstance(node.value, str)
    if isinstance(node, nodes.Filter):
        return node.name in ("join", "string", "tojson", "trim")
    return isinstance(node, nodes.TemplateData | nodes.Concat)
