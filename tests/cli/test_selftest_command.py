import json
import subprocess
import sys
from importlib import metadata

from tests.support.server import ROOT

# The command itself, on one format. All eight take a minute.
ONE_FORMAT = """
from tpu.selftest import kernels
del kernels.FORMATS[1:]
{}
from app.cli import main
main()
"""


def selftest(*flags, alteration=""):
    command = [sys.executable, "-c", ONE_FORMAT.format(alteration), "selftest", *flags]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_json_is_the_whole_output_and_progress_goes_aside():
    done = selftest("--platform", "cpu", "--programs", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["passed"], report["platform"]) == (0, True, "cpu")
    assert report["versions"]["jax"] == metadata.version("jax")
    assert [chip["ordinal"] for chip in report["chips"]] == [0, 1, 2, 3]
    assert report["kernels"][0]["milliseconds"].keys() >= {"write", "gather", "pool"}
    scatter = next(each for each in report["programs"] if each["kind"] == "scatter")
    assert scatter["aliased_bytes"] >= 512 << 20 > scatter["temporary_bytes"]
    assert "Every kernel agrees with NumPy." in done.stderr


def test_a_failed_check_is_in_the_report_and_the_exit_status():
    done = selftest("--json", alteration="kernels._checks = lambda _: [('sums', lambda _: 1 / 0)]")
    report = json.loads(done.stdout)
    assert (done.returncode, report["passed"], report["programs"]) == (1, False, [])
    assert report["kernels"][0]["fault"] == "start: division by zero"
    assert "2 check(s) failed" in done.stderr


def test_chips_that_do_not_start_are_reported_too():
    done = selftest("--platform", "tpu", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["passed"]) == (1, False)
    assert "'tpu' is not available" in report["fault"]
    assert report["fault"] in done.stderr
