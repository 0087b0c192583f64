"""A module's source without its comments and docstrings, for where the zip must fit in one argument.

Every other character keeps its line, so a traceback from a carried rank points to the right place in the real file.
"""

import ast
import io
import tokenize


def without_comments(source: str) -> str:
    lines = source.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column].rstrip()

    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            docstring = node.body[0]
            first, last = docstring.lineno - 1, docstring.end_lineno or docstring.lineno
            # An empty string stays, because the docstring may be the whole body.
            lines[first:last] = [lines[first][: docstring.col_offset] + '""', *[""] * (last - first - 1)]
    return "\n".join(lines)
