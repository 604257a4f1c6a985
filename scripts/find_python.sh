#!/bin/sh
# Print the path of the Python that .python-version names. If none is installed, fetch one into .venv-python.
cd "$(dirname "$0")/.." || exit
version=$(cat .python-version)
prefix=$PWD/.venv-python

exit_if_usable() {
    "$1" -c "import ensurepip, sys; sys.exit(not sys.version.startswith('$version.') or print(sys.executable))" \
        2>/dev/null && exit
}

search_installed() {
    for candidate in "python$version" python3 "$prefix/conda/bin/python" "$prefix"/cpython-"$version".*/bin/python; do
        exit_if_usable "$candidate"
    done
}

search_installed

for conda in micromamba mamba conda; do
    "$conda" create --yes --prefix "$prefix/conda" --override-channels --channel conda-forge "python=$version" pip \
        >/dev/null 2>&1
    search_installed
done

{
    python3 -m venv "$prefix/uv" && "$prefix/uv/bin/pip" install uv
    PATH=$PATH:$prefix/uv/bin uv python install --no-bin --install-dir "$prefix" "$version"
} >/dev/null 2>&1
search_installed

echo "Install Python $version with its venv module, since TensorFlow has no build for a later Python, and run make again." >&2
exit 1
