#!/bin/sh
# Opens reports in Chromium, and checks that their script draws every part and keeps a tag as text.
set -eu
ranksim=$(realpath "$1")
browser=$(command -v chromium || command -v chromium-browser) || exit 77 # skipped
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset RANKSIM_DB

"$ranksim" run conv3d --shape 1x1x8x4x4 --channels 2 --steps 4 --tag '</script><i>tag' >/dev/null
"$ranksim" run conv3d --shape 1x1x8x4x4 --channels 2 --steps 4 --lr 1e38 >/dev/null || true
"$ranksim" report 1 2 >/dev/null
"$ranksim" sweep conv3d --shape 1x1x8x4x4 --channels 2 --steps 2 --ranks 4,2,1 --lr 0.1,1e38 \
    --tag swept >/dev/null || true
"$ranksim" report swept --batch -o batch.html >/dev/null

set -- --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --user-data-dir="$scratch/profile"
[ "$(id -u)" != 0 ] || set -- "$@" --no-sandbox # it does not start as root otherwise
for page in report batch; do
    "$browser" "$@" --dump-dom "file://$scratch/$page.html" 2>/dev/null |
        sed -n '/<main>/,/<\/main>/p' | sed '/<\/main>/q'
done >drawn.html

for part in '>PASS<' '>FAIL<' 'nan in single, step 1' '(&lt;/script&gt;&lt;i&gt;tag)' '<polyline' \
    'Compared in steps 1-4: ' 'Wrong tensors' \
    'class="nonfinite"' 'conv1.weight.grad, step 4: ' 'Memory by rank' 'all_reduce, rank 3: ' \
    'of the bound, relative error' 'lr=0.1, ranks=4: ' 'class="failed"' '3 fail, 3 pass'; do
    grep -qF -- "$part" drawn.html || {
        echo "the drawn report lacks: $part" >&2
        exit 1
    }
done
if grep -E '="[^"]*(NaN|undefined)' drawn.html >&2; then
    echo "a chart has a coordinate that is no number" >&2
    exit 1
fi
