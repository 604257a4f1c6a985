#!/bin/sh
# The one locked install behind both images: install.sh cpu|gpu [PREFIX]
set -eu
variant=$1
prefix=${2:-/opt/bids-cnn}
source=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

case $variant in
    # tensorflow-cpu is the same release without its GPU kernels, a third of the size. It exists for x86-64 only.
    cpu) [ "$(uname -m)" = x86_64 ] && suffix=-cpu || suffix=
         sed "s/^tensorflow==/tensorflow$suffix==/" "$source/requirements/run.txt" >"$work/locked.txt" ;;
    gpu) cp "$source/requirements/gpu.txt" "$work/locked.txt" ;;
    *) echo "usage: install.sh cpu|gpu [PREFIX]" >&2; exit 64 ;;
esac

python3 -m venv "$prefix"
# Built from a copy, so that the source may be read-only.
mkdir "$work/source"
(cd "$source" && cp -R bids_cnn setup.cfg pyproject.toml README.md LICENSE "$work/source")
"$prefix/bin/pip" install --quiet --no-cache-dir --no-deps -r "$work/locked.txt" "$work/source"
# C++ headers, for building TensorFlow extensions.
rm -rf "$prefix"/lib/python3*/site-packages/tensorflow/include

# -I ignores PYTHONPATH, ~/.local and the current folder, all of which Singularity brings in from the host.
cat >"$prefix/bin/bids-cnn" <<LAUNCHER
#!/bin/sh
exec "$prefix/bin/python" -I -m bids_cnn "\$@"
LAUNCHER
chmod -R a+rX "$prefix"
"$prefix/bin/bids-cnn" --version
