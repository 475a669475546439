#!/bin/sh
# Installs NVIDIA's Tile IR compiler from PyPI into the user's data folder, unless it is there, and
# prints that folder. `scripts/setup` runs this file, and `cargo cutile setup` has it built in.
#
#   install.sh FOLDER [--force]
#
#   FOLDER    where to install, within the data folder; its last part is the version
#   --force   install again
#   PYTHON    the interpreter whose pip is used (default: python3)
set -eu

folder=$1
shift
version=${folder##*/}
files="bin/tileiras bin/tileirdisasm bin/ptxas lib/libnvvm.so.4"

fail() {
    printf 'error: %s\n' "$1" >&2
    exit 1
}

complete() {
    for file in $files; do
        [ -s "$1/$file" ] || return 1
    done
}

case $#:${1-} in
    0:) force=false ;;
    1:--force) force=true ;;
    *) fail "the only option is --force" ;;
esac
case ${XDG_DATA_HOME-} in
    /*) data=$XDG_DATA_HOME ;;
    *)
        [ -n "${HOME-}" ] || fail "set HOME or XDG_DATA_HOME, to say where to install"
        data=$HOME/.local/share
        ;;
esac
target=$data/$folder
parent=${target%/*}

installed() {
    ! $force && complete "$target"
}

if ! installed; then
    [ "$(uname -s)" = Linux ] || fail "tileiras can be installed only on Linux"
    python=${PYTHON:-python3}
    "$python" -m pip --version > /dev/null 2>&1 ||
        fail "\`$python -m pip\` does not run: install Python 3 with pip, or set PYTHON"
    mkdir -p "$parent"
    # Set-ups that start together take turns, so that only one downloads.
    if command -v flock > /dev/null; then
        exec 9> "$parent/.lock"
        flock 9 || true
    fi
fi

if ! installed; then
    printf 'Installing tileiras %s in %s\n' "$version" "$target" >&2
    work=$(mktemp -d "$parent/.partial-XXXXXX")
    trap 'rm -rf "$work"' EXIT
    trap 'exit 130' HUP INT TERM
    TMPDIR=$work PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0 PIP_ROOT_USER_ACTION=ignore \
        "$python" -m pip install --disable-pip-version-check --no-deps --only-binary=:all: \
        --target "$work/site" "nvidia-cuda-tileiras==$version" "nvidia-cuda-nvcc==$version" \
        "nvidia-nvvm==$version" >&2 || fail "pip could not install tileiras $version"

    mkdir -p "$work/new/bin" "$work/new/lib"
    for file in $files; do
        mv "$work/site/nvidia/cu13/$file" "$work/new/$file" || fail "the packages lack $file"
    done
    find "$work/site" -ipath '*tileiras*' -iname 'license*.txt' -exec cp {} "$work/new/" \;
    "$work/new/bin/tileiras" --version > /dev/null || fail "tileiras does not run on this system"

    # The folder appears whole, and what was there is kept until its replacement has run.
    if ! installed; then
        if [ -e "$target" ] || [ -L "$target" ]; then
            mv "$target" "$work/old"
        fi
        mv -T "$work/new" "$target" || complete "$target"
    fi
fi
printf '%s\n' "$target"
