#!/usr/bin/env bash
# Makes a stand-in for python:3.12-slim from packages alone, for machines that reach no registry:
# a minimal Debian, with Python 3.12 in /usr/local. It becomes the buildah image named by $1.
set -euo pipefail

buildah inspect --type image "$1" >/dev/null 2>&1 && exit
container=$(buildah from scratch)
trap 'buildah rm "$container" >/dev/null' EXIT
root=$(buildah mount "$container")
mmdebstrap --quiet --variant=apt --include=ca-certificates bookworm "$root"
rm -r "${root:?}/usr/local"
micromamba create --quiet --yes --always-copy --prefix "$root/usr/local" \
    --relocate-prefix /usr/local --channel conda-forge python=3.12 pip
buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
buildah commit --quiet "$container" "$1"
