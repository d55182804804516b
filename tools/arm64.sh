#!/usr/bin/env bash
# Runs a command's Python arguments on ARM64, under qemu-user. It needs Debian, with its qemu-user package.
#
#     tools/arm64.sh -m pytest tests/native
#
# The first run unpacks Debian's own Python for ARM64, and the wheels that the tests need, into a folder. It changes
# nothing else on the system.
set -euo pipefail
cd "$(dirname "$0")/.."
home=${ARM64_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/xdsl-paddle/arm64}

unpack_python() {
  mkdir -p "$home"/apt/{lists/partial,archives/partial} "$home/root"
  : >"$home/apt/status"
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::State="$home/apt" -o Dir::State::status="$home/apt/status" -o Dir::Cache="$home/apt")
  "${apt[@]}" update
  "${apt[@]}" install -y --download-only --no-install-recommends python3 libstdc++6 >/dev/null
  for package in "$home"/apt/archives/*.deb; do dpkg -x "$package" "$home/root"; done
  [[ -e $home/root/lib ]] || ln -s usr/lib "$home/root/lib"
}

install_wheels() {
  local version requirements
  version=$(readlink "$home/root/usr/bin/python3")
  mapfile -t requirements < <(python3 -c "
import tomllib
print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')")
  python3 -m pip install -q --no-compile --target "$home/packages" --python-version "${version#python}" \
    --only-binary=:all: --platform=manylinux_2_{28,27,17}_aarch64 "${requirements[@]}" pytest pytest-xdist hypothesis
}

if [[ ! -x $home/python ]]; then
  unpack_python
  install_wheels
  # It passes for the interpreter itself, so that a test can start another.
  printf '#!/bin/sh\nexec qemu-aarch64 -cpu neoverse-n1 -L "%s" -0 "$0" "%s" "$@"\n' \
    "$home/root" "$home/root/usr/bin/python3" >"$home/python"
  chmod +x "$home/python"
fi
ln -sfn "$PWD" "$home/packages/xdsl_paddle"
UNDER_QEMU=1 PYTHONHOME=$home/root/usr PYTHONPATH=$home/packages exec "$home/python" "$@"
