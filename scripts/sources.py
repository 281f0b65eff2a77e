"""Finds the project's files, and the includes in its C++."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CPP_SUFFIXES = {".c", ".cc", ".h"}

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*([<"])([^>"\n]+)[>"]', re.MULTILINE)
# Literals come first, so that a "//" inside one does not start a comment.
_LITERAL_OR_COMMENT = re.compile(
    r"""R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|//[^\n]*|/\*.*?\*/""", re.DOTALL
)


@dataclass(frozen=True)
class Include:
    name: str
    quoted: bool
    line: int


def without_comments(text: str) -> str:
    """Drops comments and raw strings, and keeps every other line at its number."""

    def keep(match: re.Match[str]) -> str:
        return match[0] if match[0][0] in "\"'" else "\n" * match[0].count("\n")

    return _LITERAL_OR_COMMENT.sub(keep, text)


def includes(file: Path) -> list[Include]:
    """Every include in the file, whatever #if it stands under."""
    text = without_comments(file.read_text(errors="replace"))
    return [
        Include(match[2], match[1] == '"', text.count("\n", 0, match.start()) + 1)
        for match in _INCLUDE.finditer(text)
    ]


def project_files(root: Path) -> list[Path]:
    """Every file that is not ignored, committed or not, as an absolute path."""
    if (root / ".git").exists() and shutil.which("git"):
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        listing = subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE).stdout
        files = {root / os.fsdecode(name) for name in listing.split(b"\0") if name}
    else:
        files = _walk(root)
    return sorted(file for file in files if file.is_file())


def _walk(root: Path) -> set[Path]:
    """Lists a source archive, which has no git to ask, by the patterns of its .gitignore."""
    ignore_file = root / ".gitignore"
    patterns = [".git", *(ignore_file.read_text().split("\n") if ignore_file.exists() else [])]
    patterns = [line.rstrip("/ ") for line in patterns if line.strip() and line[0] != "#"]

    def wanted(path: Path) -> bool:
        return not any(map(Path("/", path.relative_to(root)).match, patterns))

    files: set[Path] = set()
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if wanted(Path(folder, name))]
        files.update(filter(wanted, (Path(folder, name) for name in names)))
    return files
