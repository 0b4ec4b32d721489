#!/bin/sh
# Install FFmpeg from the system's packages or, without the right to, from conda-forge into the virtual environment $1.
set -eu
venv=$(cd "$1" && pwd)

with_apt() {
    "$@" apt-get update -qq
    "$@" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends ffmpeg
}

conda=$(command -v micromamba || command -v mamba || command -v conda || true)
if command -v apt-get >/dev/null && [ "$(id -u)" = 0 ]; then
    with_apt env
elif [ -n "$conda" ]; then
    "$conda" create --yes --quiet --prefix "$venv/ffmpeg" --override-channels --channel conda-forge ffmpeg
    ln -sf ../ffmpeg/bin/ffmpeg "$venv/bin/ffmpeg"
elif command -v brew >/dev/null; then
    brew install ffmpeg
elif command -v apt-get >/dev/null && command -v sudo >/dev/null; then
    with_apt sudo
else
    echo "FFmpeg is missing, and there is no apt-get, conda or brew to install it. Put ffmpeg on PATH." >&2
    exit 1
fi
