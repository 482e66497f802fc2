#!/bin/sh
# Usage: homebrew.sh
# Where there is brew and no apt, ./dev installs what is missing and tells Meson where it lies.
# Stand-ins play both programs.
# shellcheck source=tests/install/common.sh
. "$(dirname "$0")/common.sh"

mkdir -p "$scratch/bin" "$scratch/brew/opt/meson"
cp "$root/dev" "$scratch"
ln -s "$(command -v dirname)" "$scratch/bin"
cat >"$scratch/bin/brew" <<END
#!/bin/sh
[ "\$1" = --prefix ] && echo '$scratch/brew' || echo "\$*" >>'$scratch/asked'
END
cat >"$scratch/bin/meson" <<END
#!/bin/sh
echo "\$PKG_CONFIG_PATH \$CPATH" >'$scratch/paths'
END
chmod +x "$scratch/bin/brew" "$scratch/bin/meson"

PATH=$scratch/bin "$scratch/dev" build 2>/dev/null
grep -qx 'install openblas' "$scratch/asked" || fail "OpenBLAS was not installed"
! grep -q meson "$scratch/asked" || fail "Meson was installed again"
grep -q "brew/opt/openblas/lib/pkgconfig.*brew/include" "$scratch/paths" ||
    fail "Meson was not told where Homebrew's files are"
