"""Certificates for 127.0.0.1, made by the openssl program."""

import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.waiting import PATIENCE

CURVE = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]


def openssl(*arguments):
    command = ["openssl", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, timeout=PATIENCE, check=True).stdout


@dataclass
class Pair:
    certificate: Path
    key: Path

    @property
    def config(self):
        """The `tls` section."""
        return {"certificate": self.certificate, "key": self.key}

    def trust(self, own=None):
        """A client that trusts this authority, and shows its `own` pair."""
        context = ssl.create_default_context(cafile=self.certificate)
        if own:
            context.load_cert_chain(own.certificate, own.key)
        return context


def issue(folder, name, by=None, *, authority=False, kind=CURVE, valid=("-days", 2)):
    """Signs itself unless `by` is given."""
    pair = Pair(folder / f"{name}.crt", folder / f"{name}.key")
    extensions = (
        ["basicConstraints=critical,CA:TRUE", "keyUsage=keyCertSign"]
        if authority
        else ["basicConstraints=CA:FALSE", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    )
    openssl(
        *["req", "-config", "/dev/null", "-x509", "-noenc", *kind, *valid, "-subj", f"/CN={name}"],
        *["-out", pair.certificate, "-keyout", pair.key],
        *[part for extension in extensions for part in ("-addext", extension)],
        *(["-CA", by.certificate, "-CAkey", by.key] if by else []),
    )
    return pair
