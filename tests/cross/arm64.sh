#!/bin/sh
# Usage: arm64.sh FOLDER [ARGUMENTS OF meson test]
# Builds for arm64 Linux in FOLDER, and runs under qemu the tests that need nothing but the build.
# It needs Debian's gcc-aarch64-linux-gnu and qemu-user, and Linux 6.7 or later. It changes nothing
# outside FOLDER: arm64's packages are only unpacked, and qemu is registered in a namespace.
set -eu
root=$(realpath "$(dirname "$0")/../..")
mkdir -p "$1"
folder=$(realpath "$1")
shift
sysroot=$folder/sysroot
libraries=$sysroot/usr/lib/aarch64-linux-gnu

apt_for_arm64() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 \
        -o Dir::State::lists="$folder/apt/lists" -o Dir::State::status="$folder/apt/status" \
        -o Dir::Cache="$folder/apt/cache" "$@"
}

unpack_sysroot() {
    mkdir -p "$folder/apt/lists/partial" "$folder/apt/cache/archives/partial"
    : >"$folder/apt/status"
    apt_for_arm64 update
    apt_for_arm64 install -y --download-only --no-install-recommends libopenblas-pthread-dev \
        libsqlite3-dev libjansson-dev libxxhash-dev librandom123-dev libcriterion-dev
    for package in "$folder"/apt/cache/archives/*.deb; do
        dpkg-deb --extract "$package" "$sysroot"
    done
    ln -sf "$libraries"/openblas-pthread/libopenblas.so* "$libraries"
    ln -sf "$libraries"/openblas-pthread/pkgconfig/openblas.pc "$libraries/pkgconfig"
}

configure() {
    cat >"$folder/cross.ini" <<END
[binaries]
c = ['aarch64-linux-gnu-gcc', '--sysroot=$sysroot']
ar = 'aarch64-linux-gnu-ar'
strip = 'aarch64-linux-gnu-strip'
pkgconfig = 'pkg-config'
[properties]
sys_root = '$sysroot'
pkg_config_libdir = '$libraries/pkgconfig'
needs_exe_wrapper = false
[built-in options]
c_args = ['-idirafter', '$sysroot/usr/include']
c_link_args = ['-Wl,-rpath-link,$libraries:$sysroot/lib/aarch64-linux-gnu']
[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
END
    meson setup "$folder/build" "$root" --cross-file "$folder/cross.ini" \
        -Doptimization=1 -Dwerror=true -Dtests=enabled
}

# Criterion and the tests start arm64 programs themselves, so the kernel must know qemu.
register_qemu() {
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    printf ':arm64:M:18:\\xb7\\x00::%s:' "$(command -v qemu-aarch64)" >/proc/sys/fs/binfmt_misc/register
    export QEMU_LD_PREFIX="$sysroot"
    # It has bf16 instructions. Pointer authentication and SVE would be slow.
    export QEMU_CPU="${QEMU_CPU:-max,pauth=off,sve=off}"
}

if [ -z "${IN_NAMESPACE:-}" ]; then
    [ -e "$libraries/libopenblas.so" ] || unpack_sysroot
    IN_NAMESPACE=1 exec unshare --map-root-user --mount "$0" "$folder" "$@"
fi
register_qemu
[ -f "$folder/build/build.ninja" ] || configure
# Not as root, from whom a test would change to a user that this namespace lacks. Under the tests'
# ulimit, qemu itself cannot start.
exec unshare --map-user 1 --map-group 1 \
    meson test -C "$folder/build" --no-suite external --no-suite ulimit --print-errorlogs "$@"
