"""Write docs/reference.md from the docstrings of the public names. A test keeps the two in step."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
MODULES = ("", ".heads", ".tagger", ".nets", ".data", ".em", ".equivalence", ".statespace", ".runtime")
INTERNAL = {  # Methods that only the package's other layers call.
    *("assemble", "bind", "by_length", "check_step", "component_terms", "forecast_from", "prepare", "read"),
    *("read_gold", "reading", "require", "restore", "terms", "unpadded", "untrained", "vector_key"),
    *("warm_up", "within_class"),
}


def signature(function: Any) -> str:
    """The parameters and defaults as the source spells them, without types."""
    node: Any = ast.parse(textwrap.dedent(inspect.getsource(inspect.unwrap(function)))).body[0]
    node.args.args = [argument for argument in node.args.args if argument.arg not in ("self", "cls")]
    for part in ast.walk(node.args):
        if isinstance(part, ast.arg):
            part.annotation = None
    return f"({ast.unparse(node.args)})"


def prose(item: Any) -> str:
    """A docstring on one line a paragraph, with its `Args:` and the like as lists."""
    text = re.sub(r"\n {4}([\w*][\w*, ]*): ", r"\n\n- `\1`: ", inspect.cleandoc(item.__doc__ or ""))
    paragraphs = [
        f"```text\n{textwrap.dedent(part)}\n```" if part.startswith(" ") else " ".join(part.split())
        for part in text.split("\n\n")
    ]
    return re.sub(r"^(- .*)\n\n(?=- )", r"\1\n", "\n\n".join(paragraphs), flags=re.MULTILINE)


def is_ours(item: Any) -> bool:
    return getattr(item, "__module__", "").startswith("pmmtorch")


def members(kind: type, listed: list[Any]) -> Iterator[str]:
    """Its documented methods and properties, but for those that a listed base class already shows."""
    shown = {owner for base in kind.__mro__[1:] if base in listed for owner in base.__mro__}
    found: dict[str, str] = {}
    for owner in kind.__mro__:
        for name, member in vars(owner).items() if is_ours(owner) and owner not in shown else ():
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if name[0] != "_" and name not in INTERNAL and inspect.isfunction(function) and function.__doc__:
                call = name if isinstance(member, property) else name + signature(function)
                call = f"{kind.__name__}.{call}" if isinstance(member, classmethod) else call
                found.setdefault(name, f"- **`{call}`** {textwrap.indent(prose(function), '  ').lstrip()}")
    yield from found.values()


def entry(name: str, item: Any, listed: list[Any]) -> str:
    if not inspect.isclass(item):
        return f"### {name}\n\n`{name}{signature(item)}`\n\n{prose(item)}"
    maker = item.__init__
    if is_ours(maker) and maker.__code__.co_filename.endswith(".py"):
        call = signature(maker)
    else:  # A record, whose fields are its parameters.
        call = f"({', '.join(inspect.get_annotations(item))})"
    bases = [base.__name__ for base in item.__mro__[1:] if base in listed][:1]
    heading = f"### {name}\n\n`{name}{call}`" + "".join(f", a kind of `{base}`" for base in bases)
    hidden = [
        prose(base) for base in item.__bases__ if f"`{base.__name__}`" in prose(item) and base not in listed
    ]
    return "\n\n".join(filter(None, [heading, prose(item), *hidden, "\n".join(members(item, listed))]))


def page() -> str:
    modules = [import_module(f"pmmtorch{name}") for name in MODULES]
    listed = [getattr(module, name) for module in modules for name in module.__all__]
    parts = ["# Reference", "Every public name, from the docstrings, by `python scripts/write_reference.py`."]
    done: list[Any] = []
    for module in modules:
        fresh = {name: getattr(module, name) for name in module.__all__ if getattr(module, name) not in done}
        done += fresh.values()
        parts += [f"## {module.__name__}", *(entry(name, item, listed) for name, item in fresh.items())]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
