"""A bundle's members, each held to its manifest. Its README.txt lists them."""

import hashlib
import json
import zipfile
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from .rulebook import RuleFile
from .verdicts import Rejected, form

FORMAT, VERSION = "certify-bundle", 1
MANIFEST, CERTIFICATE, EXPORT = "bundle.json", "model.cert", "export.npz"
STATEMENT, LABELS, GATES, EXAMPLES = "statement.json", "labels.json", "gates.json", "examples.json"


def is_zip(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(4) == b"PK\3\4"
    return False


class Bundle:
    def __init__(self, path: Path) -> None:
        self.path = path
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            form(MANIFEST in names, f"{path} is neither a certificate nor a bundle")
            self.manifest = json.loads(archive.read(MANIFEST))
            known = (self.manifest["format"], self.manifest["version"]) == (FORMAT, VERSION)
            form(known, "the bundle is of another version: run it with its own checker")
            listed = self.manifest["members"]
            self.members = {name: archive.read(name) for name in listed if name in names}
        for name, digest in listed.items():
            if name not in self.members or hashlib.sha256(self.members[name]).hexdigest() != digest:
                raise Rejected(f"{name} was changed or removed after the bundle was made")

    def json(self, name: str) -> Any:
        return json.loads(self.members[name])

    def rule_file(self) -> RuleFile | None:
        if not (rules := self.manifest["rules"]):
            return None
        name, tables = rules["file"], rules["tables"]
        return RuleFile(
            PurePosixPath(name).name, self.members[name], lambda path: self.members[tables[path]]
        )
