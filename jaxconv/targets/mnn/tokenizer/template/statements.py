"""Jinja statements in the runtime's terms. All text is printed from string literals, because the
runtime's whitespace control differs from Jinja's."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from jinja2 import nodes

from jaxconv.targets.mnn.tokenizer.template.builtins import collect
from jaxconv.targets.mnn.tokenizer.template.code import Code, Unsupported, literal
from jaxconv.targets.mnn.tokenizer.template.expressions import Expressions

_START = "\ufdd0"  # a noncharacter, so not in the prompt
_JUMPS = (nodes.Break, nodes.Continue)


def translate_template(
    code: Code, tree: nodes.Template, variables: Mapping[str, object], without_prefix: str
) -> None:
    """Writes `tree` with defaults for `variables`, and with a prefix removed from its output."""
    used = {name.name for name in tree.find_all(nodes.Name)}
    for name, value in variables.items():
        if name in used:
            with code.block(f"if {name} is not defined"):
                code.tag(f"set {name} = {literal(value)}")
    if code.legacy:  # that runtime puts a system message before a question, even an empty one
        with code.block("if (messages[0].role == 'system') and (messages[0].content == '')"):
            code.tag("set messages = messages[1:]")
    statements = _Statements(code, {macro.name: macro for macro in tree.find_all(nodes.Macro)})
    if not without_prefix:
        statements.write(tree.body)
        return
    # The runtime cannot slice a string, so the start is marked and split off.
    marked = code.bind(f"('{_START}' + {statements.capture(tree.body)})")
    rest = code.bind(f"{marked}.split({literal(_START + without_prefix)})[-1]")
    code.print(f"{rest}.split('{_START}')[-1]")


class _Statements:
    def __init__(self, code: Code, macros: Mapping[str, nodes.Macro]) -> None:
        self._code = code
        self._expressions = Expressions(code, macros)
        self._jump = ""  # the innermost loop's variable: '', 'Break' or 'Continue'
        self._parameters: list[str] = []  # of the enclosing macro

    def write(self, body: Sequence[nodes.Node]) -> None:
        with ExitStack() as guards:
            for node in body:
                try:
                    self._statement(node)
                except Unsupported as error:
                    self._code.print(self._code.gap(str(error)))
                if _jumps(node):
                    guards.enter_context(self._code.block(f"if not {self._jump}", optional=True))

    def capture(self, body: Sequence[nodes.Node]) -> str:
        """An expression for the text that `body` prints."""
        name = self._code.name()
        with self._code.block(f"macro {name}()"):
            self.write(body)
        return f"{name}()"

    def _statement(self, node: nodes.Node) -> None:
        code = self._code
        match node:
            case nodes.Output():
                for child in node.nodes:
                    code.print(self._expressions.text(child))
            case nodes.If():
                self._branches([node, *node.elif_], node.else_)
            case nodes.For(recursive=False):
                self._loop(node)
            case nodes.Assign():
                self._assign(node.target, self._expressions.value(node.node))
            case nodes.AssignBlock(filter=None):
                self._assign(node.target, self.capture(node.body))
            case nodes.Macro():
                outer, self._parameters = self._parameters, [name.name for name in node.args]
                with code.block(f"macro {node.name}({', '.join(self._parameters)})"):
                    self.write(node.body)
                self._parameters = outer
            case nodes.Break() | nodes.Continue():
                code.tag(f"set {self._jump} = '{type(node).__name__}'")
            case _:
                raise Unsupported(f"{type(node).__name__} statements")

    def _branches(self, branches: list[nodes.If], otherwise: Sequence[nodes.Node]) -> None:
        # Nested, because a later condition may need statements before it.
        first, *rest = branches
        with self._code.block(f"if {self._expressions.condition(first.test)}"):
            self.write(first.body)
            if rest or otherwise:
                self._code.tag("else")
            if rest:
                self._branches(rest, otherwise)
            else:
                self.write(otherwise)

    def _assign(self, target: nodes.Node, value: str) -> None:
        if isinstance(target, nodes.NSRef):
            if target.name in self._parameters:  # the runtime passes a copy
                raise Unsupported("a namespace changed through a macro's argument")
            self._code.tag(f"set {target.name}.{target.attr} = {value}")
        elif isinstance(target, nodes.Tuple):
            values = self._code.bind(f"({value})")
            for position, item in enumerate(target.items):
                self._assign(item, f"{values}[{position}]")
        else:
            self._code.tag(f"set {self._expressions.value(target)} = {value}")

    def _loop(self, node: nodes.For) -> None:
        code, expressions = self._code, self._expressions
        names = node.target.items if isinstance(node.target, nodes.Tuple) else [node.target]
        if not all(isinstance(name, nodes.Name) for name in names):
            raise Unsupported("nested loop targets")
        target = ", ".join(map(expressions.value, names))
        items = code.bind(expressions.value(node.iter))
        if (test := node.test) is not None:
            item = f"[{target}]" if len(names) > 1 else target
            items = collect(code, items, target, lambda: (expressions.condition(test), item))
        outer = self._jump
        self._jump = code.cell("''") if any(map(_jumps, node.body)) else ""
        expressions.sequences.append(items)
        with code.block(f"for {target} in {items}"), ExitStack() as guard:
            if self._jump:
                guard.enter_context(code.block(f"if {self._jump} != 'Break'"))
                code.tag(f"set {self._jump} = ''")
            self.write(node.body)
        expressions.sequences.pop()
        self._jump = outer
        with code.block(f"if not {items}", optional=True):
            self.write(node.else_)


def _jumps(node: nodes.Node) -> bool:
    """Whether the statement can break or continue the loop that it is in."""
    if isinstance(node, nodes.If):
        return any(map(_jumps, [*node.body, *node.elif_, *node.else_]))
    return isinstance(node, _JUMPS)
