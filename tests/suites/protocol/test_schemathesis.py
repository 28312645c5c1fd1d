import os
import subprocess
import sys
from pathlib import Path

from tests.support.server import ROOT


def test_no_generated_request_gets_a_500_or_a_reply_off_the_schema(server, tmp_path):
    server.call("PUT", "/v1/engines/recs/tables/old", {"dim": 1})
    command = [
        Path(sys.executable).with_name("schemathesis"),
        *("--config-file", Path(__file__).with_name("schemathesis.toml")),
        *("run", ROOT / "docs/openapi.json", "--url", server.url, "--phases", "examples,fuzzing"),
    ]
    env = os.environ | {"SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("messagepack.py"))}
    assert subprocess.run(command, cwd=tmp_path, env=env).returncode == 0
    assert [record for record in server.records if record["level"] == "error"] == []
    assert server.call("GET", "/readyz") == {"state": "ready"}
    assert "items" in server.call("GET", "/v1/engines/recs")["tables"]
