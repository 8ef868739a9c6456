"""This checker as one zip file, which Python runs as it runs a script."""

import io
import zipfile
from importlib import resources

LAUNCHER = b"import sys\n\nfrom second_checker import main\n\nsys.exit(main())\n"
UNIX, READABLE_FILE = 3, 0o100644 << 16


def checker_files() -> dict[str, bytes]:
    """This checker's source, by its names in an archive."""
    parts = (part for part in resources.files(__package__).iterdir() if part.name.endswith(".py"))
    return {f"second_checker/{part.name}": part.read_text("utf-8").encode() for part in parts}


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
    return zipped(checker_files() | {"__main__.py": LAUNCHER})
