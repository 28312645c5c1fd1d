#!/usr/bin/env bash
# Compiles the server's programs with the real TPU compiler. It needs no TPU, and runs nothing.
# Once with the JAX pinned for Python 3.11, and once with the image's, which is 3.12's.
# Arguments go to pytest. This is the only writer of record.txt.
set -euo pipefail
cd "$(dirname "$0")/../../.."
source .ci/programs.sh

for version in 3.11 3.12; do
    if ! pinned_venv $version .venv-tpu${version/./} --editable '.[tpu]' httpx pytest pytest-timeout; then
        echo "Nothing was compiled. This check needs the TPU compiler, libtpu, and pip could not" \
            "install the extra 'tpu' that brings it. pip's reason is above." >&2
        exit 1
    fi
done

passed=$(mktemp -d)
trap 'rm -rf "$passed"' EXIT
# In turn, because one process at a time may load libtpu.
for venv in .venv-tpu311 .venv-tpu312; do
    $venv/bin/python -m pytest -q tests/suites/tpu_compile --fingerprints="$passed/$venv" "$@"
done

if [[ -f $passed/.venv-tpu311 && -f $passed/.venv-tpu312 ]]; then
    cat "$passed"/.venv-tpu31{1,2} >tests/suites/tpu_compile/record.txt
    echo "Rewrote tests/suites/tpu_compile/record.txt. Commit it, with the changes to the docs that" \
        ".ci/suites/tpu-lowering now asks for."
else
    echo "Part of the suite was left out, so the record stays as it was."
fi
