# shellcheck shell=bash disable=SC2034  # the scripts that source this file use its variables

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

build_packages=(gcc libc6-dev meson ninja-build pkg-config libczmq-dev libmsgpack-dev libxxhash-dev
    g++ libarchive-dev libcurl4-openssl-dev libexpat1-dev
    libmicrohttpd-dev libopenblas0 libutf8proc-dev libyajl-dev libzmq3-dev zlib1g-dev)
test_packages=(curl git iproute2 libcmocka-dev mandoc nftables openssl python3-venv zsh zstd)
heavy_packages=(chromium dataset-fashion-mnist dpkg-dev fonts-dejavu-core mmdebstrap uidmap)
lint_packages=(clang-format clang-tidy clang-tools libc6-dev-arm64-cross shellcheck)

say() {
    echo "==> $*" >&2
}

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Prints the comment at the top of the calling script, and exits.
show_help() {
    sed -n '2,/^[^#]/s/^# \?//p' "$0"
    exit
}

# Installs those of the given Debian packages that are missing.
install_packages() {
    if ! command -v apt-get >/dev/null; then
        say "This system has no apt-get. If a step fails, install its versions of: $*"
        return
    fi
    local package missing=() sudo=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Abbrev}' "$package" 2>/dev/null) == *[ih]i\ * ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    say "Installing ${missing[*]}"
    local advice="As root, run: apt-get update && apt-get install ${missing[*]}"
    if ((EUID != 0)); then
        sudo=(sudo)
        sudo true 2>/dev/null || die "can't install packages without root or sudo. $advice"
    fi
    local apt=("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
    # One unreachable source fails the update, but need not fail the installation.
    "${apt[@]}" update </dev/null >&2 || true
    "${apt[@]}" install --no-install-recommends "${missing[@]}" </dev/null >/dev/null ||
        die "apt-get failed. $advice"
}

# use_venv FILE...: brings .venv up to date with these files of scripts/, and puts it first on PATH.
use_venv() {
    local venv=$root/.venv name
    local pip=("$venv/bin/pip" install --quiet --disable-pip-version-check)
    for name in "$@"; do
        ! cmp -s "$root/scripts/$name" "$venv/$name" || continue
        say "Installing scripts/$name into .venv"
        [[ -x $venv/bin/uv ]] || { python3 -m venv "$venv" && "${pip[@]}" uv; }
        # uv is several times faster, but doesn't read pip's settings for a mirror.
        "$venv/bin/uv" pip install --quiet --python "$venv" -r "$root/scripts/$name" ||
            "${pip[@]}" -r "$root/scripts/$name"
        cp "$root/scripts/$name" "$venv/$name"
    done
    PATH=$venv/bin:$PATH
    # uv compiles nothing ahead, so each import of NumPy or PyTorch would do it all again.
    unset PYTHONDONTWRITEBYTECODE
}

# unpack_programs PACKAGE PROGRAM...: puts programs of a Debian package into .venv. Installing the
# package would start its daemon, now and at every boot.
unpack_programs() {
    local package=$1 folder
    shift
    [[ ! -x $root/.venv/bin/$1 ]] && command -v apt-get >/dev/null || return 0
    say "Unpacking $* into .venv"
    folder=$(mktemp -d)
    (cd "$folder" && apt-get -qq -o APT::Sandbox::User=root download "$package") ||
        die "can't download $package. As root, run: apt-get update"
    dpkg-deb --fsys-tarfile "$folder"/*.deb |
        tar -x -C "$root/.venv" --strip-components=2 "${@/#/./usr/bin/}"
    rm -r "$folder"
}

# install_from_conda PACKAGE PROGRAM: puts a package that Debian lacks into .venv/PACKAGE. The tests
# that need its program skip without it.
install_from_conda() {
    [[ ! -x $root/.venv/$1/bin/$2 ]] && ! command -v "$2" >/dev/null || return 0
    say "Installing $1 into .venv"
    micromamba create --quiet --yes --prefix "$root/.venv/$1" --override-channels \
        --channel conda-forge "$1" >&2 ||
        say "Without micromamba and conda-forge, or $2 on PATH, the tests that use it will be skipped"
}

# configure DIRECTORY [MESON OPTION...]. In CI, warnings are errors, and Arrow is required.
configure() {
    local directory=$1 output
    shift
    "$root/scripts/arrow" || say "Without Apache Arrow, this build won't read Parquet files"
    [[ ${CI:-} != true ]] || set -- -Darrow=enabled "$@" -Dwerror=true
    # Looks again for libraries that were missing last time.
    [[ ! -e $directory/build.ninja ]] || set -- "$@" --reconfigure
    output=$(meson setup "$directory" "$root" "$@" 2>&1) || die "meson failed:"$'\n'"$output"
    ninja -C "$directory" -t restat build.ninja # or ninja would configure once more
}

# compile DIRECTORY [TARGET...]: shows only warnings and errors. ninja has no --quiet before 1.11.
compile() {
    NINJA_STATUS='ninja-status ' ninja -C "$@" |
        sed -E '/^(ninja-status |ninja: (Entering directory|no work to do))/d' >&2
    return "${PIPESTATUS[0]}"
}

# build DIRECTORY [MESON OPTION...]
build() {
    say "Building in ${1#"$root"/}/"
    configure "$@"
    compile "$1"
}

build_sanitized() {
    build "$root/build-sanitize" -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1
}

# Sets `built` and `output` from the options of scripts/deb and scripts/wheel.
read_packaging_options() {
    built='' output=$root/dist
    while (($#)); do
        case $1 in
        -h | --help) show_help ;;
        --build) built=$(realpath "${2:?needs a directory}") ;;
        --output) output=$(realpath -m "${2:?needs a directory}") ;;
        *) die "unknown argument '$1'" ;;
        esac
        shift 2
    done
}

# Ends the script, given the names of the steps that failed.
finish() {
    (($# == 0)) || die "failed:$(printf '\n  %s' "$@")"
    say "All passed"
}
