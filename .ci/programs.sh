# Sourced by the suites. A program that cannot be installed fails the run.

# debian PROGRAM:PACKAGE...
debian() {
    local missing=() pair
    for pair in "$@"; do
        command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    [ ${#missing[@]} -eq 0 ] && return
    local root=()
    [ "$(id -u)" -eq 0 ] || root=(sudo)
    "${root[@]}" apt-get update -qq
    "${root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -o DPkg::Lock::Timeout=300 install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Debian 12 does not package it, so it is the one installer that the machine must bring.
need_micromamba() {
    command -v micromamba >/dev/null && return
    echo "Install micromamba, which fetches this check's programs from conda-forge." >&2
    exit 1
}

# conda_forge NAME PACKAGE...  installs into build/NAME, and puts its programs on PATH.
conda_forge() {
    local prefix="$PWD/build/$1"
    shift
    if [ ! -d "$prefix/bin" ]; then
        need_micromamba
        micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@"
    fi
    PATH="$prefix/bin:$PATH"
}

# pinned_venv VERSION VENV PIP_ARGUMENT...  installs, for that Python, the versions that it is pinned to.
pinned_venv() {
    local version=$1 venv=$2
    shift 2
    if [[ ! -x $venv/bin/pip ]]; then
        "python$version" -c 'import ensurepip' 2>/dev/null ||
            conda_forge "python${version/./}" "python=$version"
        "python$version" -m venv --clear "$venv"
    fi
    "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile \
        --constraint requirements.txt "$@"
}
