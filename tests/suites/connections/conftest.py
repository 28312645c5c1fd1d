import subprocess

import pytest


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """One file, with the key too."""
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
        "-keyout tls.key -out tls.crt -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    both = folder / "tls.pem"
    both.write_text((folder / "tls.crt").read_text() + (folder / "tls.key").read_text())
    return both
