# shellcheck shell=bash
# Functions that install what is missing, saying so first. Sourced by tools/dev
# at the top of the checkout.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/faultline

say() { echo "tools/dev: $*" >&2; }

die() {
  say "$@"
  exit 2
}

have() { command -v "$1" >/dev/null; }

need_packages() {
  local package missing=() as_root=()
  if ! have dpkg-query; then
    say "this is not Debian, so make sure of the equivalents of: $*"
    return
  fi
  for package in "$@"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    have sudo || die "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing with apt-get: ${missing[*]}"
  "${as_root[@]}" apt-get -qq update >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq install --yes --no-install-recommends "${missing[@]}" >/dev/null
}

# need_from_conda FOLDER PROGRAM SPEC...: makes sure of $cache/FOLDER/bin/PROGRAM.
need_from_conda() {
  local prefix=$cache/$1 program=$2
  shift 2
  [[ -x $prefix/bin/$program ]] && return
  say "installing from conda-forge into $prefix: $*"
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
}

# Bazelisk and Debian's /usr/bin/bazel hand over to a workspace's tools/bazel.
# Where there is neither, a launcher that does the same makes plain `bazel` work.
need_launcher() {
  have bazel && return
  local folder=$HOME/.local/bin
  [[ -w /usr/local/bin ]] && folder=/usr/local/bin
  [[ -e $folder/bazel ]] && return
  say "installing $folder/bazel, which runs a workspace's tools/bazel"
  install -D tools/scripts/bazel-launcher "$folder/bazel"
}

need_bazel() {
  local version
  version=$(<.bazelversion)
  if [[ -x $cache/bazel-$version/bin/bazel-real ]] || have micromamba; then
    need_from_conda "bazel-$version" bazel-real "bazel=$version"
    need_launcher
  elif ! have bazelisk && [[ ! -x /usr/bin/bazel-4 ]]; then
    say "Bazel $version needs micromamba or Bazelisk; taking Debian's Bazel 4 in its place"
    need_packages bazel-bootstrap
  fi
}

need_build_tools() {
  need_packages g++ pkg-config libabsl-dev libbenchmark-dev libcli11-dev libgmock-dev libgtest-dev \
    libibverbs-dev librdmacm-dev libre2-dev libssl-dev rapidjson-dev zlib1g-dev
  need_bazel
}

need_linters() {
  need_build_tools
  # The benchmarks are linted too, and include headers of UCX and valgrind.
  need_packages clang-format-19 clang-tidy-19 git libucx-dev mypy shellcheck valgrind
  if ! have buildifier || ! have ruff; then
    [[ -d $cache/linters ]] || have micromamba ||
      die "buildifier and ruff are not in Debian: put them, or micromamba, on PATH"
    need_from_conda linters ruff buildifier ruff
    PATH=$PATH:$cache/linters/bin
  fi
}

need_interop_tools() {
  need_packages busybox-static cpio iproute2 kmod qemu-system-x86 ibverbs-providers ibverbs-utils \
    libfabric-bin openmpi-bin perftest python3-pyverbs rdmacm-utils ucx-utils
}
