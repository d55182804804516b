"""Rewrites a function so that all it does to an object goes through the functions of a runtime.

`self.scale * f(x)` becomes `rt.binary("mul", rt.attribute(self, "scale"), rt.call(rt.variable(lambda: f), x))`. Local
variables and control flow stay Python's own, so the function means what it did.
"""

import __future__

import ast
import dis
import inspect
import linecache
import sys
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from functools import lru_cache
from itertools import pairwise
from types import CodeType

Definition = ast.FunctionDef | ast.Lambda
OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.In: "in",
    ast.NotIn: "not in",
    ast.Is: "is",
    ast.IsNot: "is not",
}
_RUNTIME = "\0runtime"  # a constant that stands for the runtime until the code is compiled
_LAZY_ANNOTATIONS = __future__.annotations.compiler_flag
_READS_ITS_FRAME = frozenset({"locals", "eval", "exec", "dir", "_getframe", "currentframe"})


class NotRewritable(Exception):
    """Its message says why."""


def is_rewritten(code: CodeType, runtime: object) -> bool:
    return any(constant is runtime for constant in code.co_consts)


@lru_cache(maxsize=4096)
def rewritten(code: CodeType, filename: str, runtime: object) -> CodeType:
    """Return code with the same arguments and free variables. Equal code in two files has two `filename`s."""
    definition = deepcopy(_definition(code, filename))
    _bare(definition)
    owner = _class_name(code)
    original = _compiled(definition, code, owner)
    if not _fingerprint(original) <= _fingerprint(code):
        raise NotRewritable("its source has changed since it was imported")
    if not _READS_ITS_FRAME.isdisjoint(name for each in _nested(original) for name in each.co_names):
        raise NotRewritable("it looks at its own frame")
    outer = {*code.co_freevars, *(name for each in _nested(original) for name in each.co_names)}
    result = _compiled(_Rewriter(outer - {"super"}, owner, definition).visit(definition), code, owner)
    return _with_runtime(result, runtime).replace(co_name=code.co_name, co_qualname=code.co_qualname)


@lru_cache(maxsize=256)
def _definitions(source: str) -> list[Definition]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, Definition)]


def _definition(code: CodeType, filename: str) -> Definition:
    source = "".join(linecache.getlines(filename))
    if filename == "<string>" and sys.argv[:1] == ["-c"]:
        source = sys.orig_argv[-len(sys.argv)]
    try:
        found = [node for node in _definitions(source) if _defines(node, code)]
    except SyntaxError:
        found = []
    if not found:
        raise NotRewritable("its source cannot be found")
    return found[-1]  # the innermost of nested lambdas


def _defines(node: Definition, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = min(each.lineno for each in (node, *node.decorator_list))
        return node.name == code.co_name and first == code.co_firstlineno
    if code.co_name != "<lambda>" or node.lineno != code.co_firstlineno:
        return False
    start = (node.body.lineno, node.body.col_offset)
    end = (node.body.end_lineno, node.body.end_col_offset)
    spans = [((top, left), (bottom, right)) for top, bottom, left, right in code.co_positions() if right]
    return bool(spans) and all(start <= first and last <= end for first, last in spans)  # pyright: ignore


def _bare(definition: Definition) -> None:
    """Remove what was evaluated when the function was defined."""
    definition.args.defaults = []
    definition.args.kw_defaults = [None] * len(definition.args.kwonlyargs)
    for argument in ast.walk(definition.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if isinstance(definition, ast.FunctionDef):
        definition.name = "<rewritten>"
        definition.decorator_list = []
        definition.returns = None


def _class_name(code: CodeType) -> str:
    """Return the innermost class around a function, which decides what its private names mean."""
    parts = code.co_qualname.split(".")
    classes = [name for name, after in pairwise(parts) if "<" not in name and after != "<locals>"]
    return "".join(classes[-1:]).lstrip("_")


def _compiled(definition: Definition, like: CodeType, owner: str) -> CodeType:
    """Compile a function within scopes that give it the free variables of `like`."""
    module = ast.parse(f"class _{owner}:\n def outer({', '.join(like.co_freevars)}): pass")
    statement = definition if isinstance(definition, ast.FunctionDef) else ast.Expr(definition)
    module.body[0].body[0].body = [statement]  # pyright: ignore[reportAttributeAccessIssue]
    code = compile(ast.fix_missing_locations(module), like.co_filename, "exec", like.co_flags & _LAZY_ANNOTATIONS, True)
    for _ in range(3):
        code = next(each for each in code.co_consts if isinstance(each, CodeType))
    return code


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _fingerprint(code: CodeType) -> Counter[object]:
    """Count the names, numbers and operators. A test runner may have added to those of the source."""
    found = Counter[object]([code.co_flags & inspect.CO_GENERATOR, code.co_argcount])
    for each in _nested(code):
        found.update(set(each.co_names) - {"AssertionError"})
        found.update({constant for constant in each.co_consts if type(constant) in (int, float)})
        found.update(step.argrepr for step in dis.get_instructions(each) if step.opname == "BINARY_OP")
    return found


def _with_runtime(code: CodeType, runtime: object) -> CodeType:
    def replaced(constant: object) -> object:
        if isinstance(constant, CodeType):
            return _with_runtime(constant, runtime)
        if type(constant) is str and constant == _RUNTIME:
            return runtime
        return constant

    return code.replace(co_consts=(*map(replaced, code.co_consts), runtime))


def _hook(name: str, at: ast.AST, *args: object, keywords: list[ast.keyword] | None = None) -> ast.Call:
    nodes = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in args]  # pyright: ignore
    function = ast.Attribute(ast.Constant(_RUNTIME), name, ast.Load())
    return ast.copy_location(ast.Call(function, nodes, keywords or []), at)


def _thunk(body: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), body)


def _pattern(target: ast.expr) -> object:
    """Describe what a target unpacks: `a, (b, *c)` is `(None, (None, "*"))`."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(_pattern, target.elts))
    if isinstance(target, ast.Starred):
        return "*"
    return None


class _Rewriter(ast.NodeTransformer):
    def __init__(self, outer: set[str], owner: str, definition: Definition):
        self.outer = outer  # the names that may be globals or free variables
        self.owner = owner
        declarations = [node for node in ast.walk(definition) if isinstance(node, ast.Global | ast.Nonlocal)]
        self.declared = {name for node in declarations for name in node.names}
        self.assigned: list[str] | None = None  # the declared names that the current assignment binds

    def _mangled(self, name: str) -> str:
        if self.owner and name.startswith("__") and not name.endswith("__"):
            return f"_{self.owner}{name}"
        return name

    def visit_Match(self, node: ast.Match | ast.ClassDef | ast.AsyncFunctionDef) -> list[ast.stmt]:
        """These statements are left as they are, and end the recording if they are reached."""
        return [ast.Expr(_hook("stop", node, f"it has a statement of the kind {type(node).__name__}")), node]

    visit_ClassDef = visit_AsyncFunctionDef = visit_Match

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if isinstance(node.ctx, ast.Load):
            if self._mangled(node.id) in self.outer:
                return _hook("variable", node, _thunk(node))
        elif node.id in self.declared:
            if self.assigned is None:
                raise NotRewritable(f"it binds the outer variable {node.id} other than by assignment")
            self.assigned.append(node.id)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        owner = self.visit(node.value)
        name = self._mangled(node.attr)
        if isinstance(node.ctx, ast.Load):
            return _hook("attribute", node, owner, name)
        return ast.copy_location(ast.Subscript(_hook("Attributes", node, owner), ast.Constant(name), node.ctx), node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return _hook("item", node, node.value, node.slice)
        node.value = _hook("Items", node, node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id == "super":  # which looks at its caller's frame
            return node
        return _hook("call", node, node.func, *node.args, keywords=node.keywords)

    def visit_keyword(self, node: ast.keyword) -> ast.keyword:
        self.generic_visit(node)
        if node.arg is None:
            node.value = _hook("mapping", node, node.value)
        return node

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = _hook("iterable", node, node.value)
        return node

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        self.generic_visit(node)
        for place, key in enumerate(node.keys):
            if key is None:
                node.values[place] = _hook("mapping", node, node.values[place])
            else:
                node.keys[place] = _hook("hashed", node, key)
        return node

    def visit_DictComp(self, node: ast.DictComp) -> ast.expr:
        self.generic_visit(node)
        node.key = _hook("hashed", node, node.key)
        return node

    def visit_Set(self, node: ast.Set | ast.SetComp) -> ast.expr:
        elements = (
            ast.List(node.elts, ast.Load()) if isinstance(node, ast.Set) else ast.ListComp(node.elt, node.generators)
        )
        return _hook("new_set", node, self.visit(ast.copy_location(elements, node)))

    visit_SetComp = visit_Set

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        self.generic_visit(node)
        node.value = _hook("inspected", node, node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return _hook("binary", node, OPERATORS[type(node.op)], self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            node.operand = _hook("truth", node, self.visit(node.operand))
            return node
        return _hook("unary", node, OPERATORS[type(node.op)], self.visit(node.operand))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        node.values[:-1] = [_hook("tested", node, value) for value in node.values[:-1]]
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        names = tuple(OPERATORS[type(op)] for op in node.ops)
        if len(names) == 1:
            return _hook("binary", node, names[0], node.left, node.comparators[0])
        return _hook("chain", node, names, node.left, node.comparators[0], *map(_thunk, node.comparators[1:]))

    def visit_If(self, node: ast.If | ast.While | ast.IfExp | ast.Assert) -> ast.AST:
        self.generic_visit(node)
        node.test = _hook("truth", node.test, node.test)
        return node

    visit_While = visit_IfExp = visit_Assert = visit_If

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = _hook("each", node.iter, node.iter, _pattern(node.target))
        if isinstance(node, ast.comprehension):
            node.ifs = [_hook("truth", test, test) for test in node.ifs]
        return node

    visit_comprehension = visit_For

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        node.value = _hook("iterable", node, self.visit(node.value))
        return node

    def visit_withitem(self, node: ast.withitem) -> ast.withitem:
        self.generic_visit(node)
        node.context_expr = _hook("Context", node.context_expr, node.context_expr, _pattern(node.optional_vars))  # pyright: ignore
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        names = tuple(alias.name for alias in node.names)
        module = "." * node.level + (node.module or "")
        return [node, ast.Expr(_hook("imported", node, module, names, _thunk(ast.Constant(None))))]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        if node.value is None:
            return [node]
        return self.visit_Assign(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        node.value = self.visit(node.value)
        return self._assignment(node)

    def _assignment(self, node: ast.Assign) -> list[ast.stmt]:
        patterns = {_pattern(target) for target in node.targets}
        if len(patterns) > 1:
            raise NotRewritable("it unpacks one value in two ways")
        if pattern := patterns.pop():
            node.value = _hook("unpacked", node, node.value, pattern)
        self.assigned = names = []
        node.targets = [self.visit(target) for target in node.targets]
        self.assigned = None
        return [node, *(ast.Expr(_hook("stored", node, _thunk(ast.Name(name, ast.Load())))) for name in names)]

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        name = "i" + OPERATORS[type(node.op)]
        value = self.visit(node.value)
        if isinstance(node.target, ast.Name):
            old = self.visit(ast.copy_location(ast.Name(node.target.id, ast.Load()), node))
            assignment = ast.Assign([node.target], _hook("binary", node, name, old, value))
            return self._assignment(ast.copy_location(assignment, node))
        target = self.visit(node.target)
        update = ast.Call(_hook("updater", node, name, target.value, target.slice), [value], [])
        return [ast.copy_location(ast.Expr(ast.copy_location(update, node)), node)]
