"""This checker as one zip file, which Python runs as it runs a script."""

import io
import zipfile
from importlib import resources

# An older Python would stop at the first part with exit 1, which means "rejected".
LAUNCHER = """import sys

if sys.version_info < (3, 11):
    sys.stderr.write("This needs Python 3.11 or later.\\n")
    sys.exit(2)

from second_checker import main

sys.exit(main({arguments}))
"""
UNIX, READABLE_FILE = 3, 0o100644 << 16


def checker_files(arguments: str) -> dict[str, bytes]:
    """This checker's source by its names in an archive, which calls it with these arguments."""
    parts = (part for part in resources.files(__package__).iterdir() if part.name.endswith(".py"))
    sources = {f"second_checker/{part.name}": part.read_text("utf-8") for part in parts}
    sources["__main__.py"] = LAUNCHER.format(arguments=arguments)
    return {name: text.encode() for name, text in sources.items()}


def zipped(files: dict[str, bytes]) -> bytes:
    """The same bytes everywhere: in order, with no date, and not packed by a zlib that may vary."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = UNIX, READABLE_FILE
            archive.writestr(entry, files[name])
    return buffer.getvalue()


def single_file() -> bytes:
    return zipped(checker_files("sys.argv[1:]"))
