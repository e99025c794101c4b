"""Parsing a property file, and refusing what is not allowed before any of it runs."""

import ast
import builtins

from boxrl.errors import BoxRLError
from boxrl.quiet import ignoring
from boxrl.spec.dnnp.guard import BUILTINS, MODULES, not_allowed

MAX_FILE_BYTES = 2**24  # the syntax tree takes about a hundred times as much

OWN_MODULES = ("dnnv", "dnnv.properties", "boxrl", "boxrl.properties")

STATEMENTS = (ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign, ast.Expr)
_REFUSED = (ast.Await, ast.Yield, ast.YieldFrom, ast.NamedExpr, ast.Set, ast.SetComp, ast.DictComp)
_NAMES = {"FunctionDef": "def (use a lambda)", "For": "a loop (use a comprehension)"}


def parse(data: bytes, source: str) -> list[ast.stmt]:
    if len(data) > MAX_FILE_BYTES:
        raise BoxRLError(
            f"{source}: the file is larger than DNNP's limit of {MAX_FILE_BYTES:,} bytes; "
            "load large arrays with np.load"
        )
    try:
        # LaTeX in a docstring makes the parser warn.
        with ignoring(Warning):
            statements = ast.parse(data, source).body
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise BoxRLError(f"{source}{line}: this is not DNNP: {getattr(error, 'msg', error)}") from None
    except RecursionError, MemoryError:
        raise BoxRLError(f"{source}: it is nested too deeply") from None
    if not statements or not isinstance(statements[-1], ast.Expr):
        line = f", line {statements[-1].lineno}" if statements else ""
        raise BoxRLError(f"{source}{line}: a DNNP file must end with its property, Forall(x, ...)")
    return statements


def require_allowed(statements: list[ast.stmt], source: str) -> None:
    nodes = [
        node for statement in statements for node in ast.walk(statement) if type(node) is not ast.Constant
    ]
    defined = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    defined |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    defined |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    forbidden = vars(builtins).keys() - defined - set(BUILTINS.split())
    for node in nodes:
        if what := _refused(node, forbidden):
            raise BoxRLError(f"{source}, line {getattr(node, 'lineno', 1)}: {not_allowed(what)}")


def _refused(node: ast.AST, forbidden: set[str]) -> str | None:
    if isinstance(node, ast.Name):
        return node.id if node.id in forbidden or (node.id[:2] == "__" and node.id != "__path__") else None
    if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
        return "assigning to part of a value"
    if isinstance(node, ast.Attribute):
        return f"the attribute {node.attr!r}" if node.attr.startswith("_") else None
    if isinstance(node, ast.Import | ast.ImportFrom):
        names = [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            names = ["." * node.level + (node.module or "")]
        return next((f"importing {n}" for n in names if n not in MODULES and n not in OWN_MODULES), None)
    if isinstance(node, _REFUSED) or (isinstance(node, ast.stmt) and not isinstance(node, STATEMENTS)):
        return _NAMES.get(type(node).__name__, f"the syntax {type(node).__name__}")
    return None
