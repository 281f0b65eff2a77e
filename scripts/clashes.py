"""Finds two types of one name in one namespace, which the linker would silently mix up."""

import re
from collections.abc import Iterator
from pathlib import Path

from sources import CPP_SUFFIXES, without_comments

# clang-format indents no namespace, so what starts a line is at a namespace's level.
OPENS = re.compile(r"namespace ?([\w:]*) \{$")
CLOSES = re.compile(r"\}  // namespace")
DEFINES = re.compile(r"(?:struct|class|enum class) ([\w:]+)(?: final)? (?:\{|: )")


def public_types(file: Path) -> Iterator[tuple[str, int]]:
    """The qualified name and the line of each that is in no anonymous namespace."""
    text = file.read_text()
    spaces: list[str] = []
    lines = zip(text.split("\n"), without_comments(text).split("\n"), strict=True)
    for number, (line, code) in enumerate(lines, start=1):
        if opened := OPENS.match(code):
            spaces.append(opened[1])
        elif CLOSES.match(line) and spaces:
            spaces.pop()
        elif (defined := DEFINES.match(code)) and all(spaces):
            yield "::".join([*spaces, defined[1]]), number


def problems(src: Path) -> list[str]:
    seen: dict[str, str] = {}
    found = []
    for file in sorted(path for path in src.rglob("*") if path.suffix in CPP_SUFFIXES):
        for name, line in public_types(file):
            place = f"{file.relative_to(src.parent)}:{line}"
            if seen.setdefault(name, place) != place:
                found.append(f"{place}: {name} is also defined at {seen[name]}; rename one")
    return found
