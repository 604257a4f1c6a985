#!/usr/bin/env bash
# Build the Dockerfile where there is no Docker engine or registry, and try the image as users will run it:
# offline, as an unknown uid with no home, on read-only input, and with a hostile PYTHONPATH.
#
#     sudo containers/try_without_docker.sh NEW_DIR [BIDS_DIR PARTICIPANT]
#
# Needs Debian's buildah and debootstrap. MIRROR names a Debian mirror, and PIP_* variables reach pip.
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
mkdir "$1"
work=$(realpath "$1")
export BUILDAH_ISOLATION=chroot
buildah=(buildah --storage-driver vfs --root "$work/storage" --runroot "$work/run")

debootstrap --variant=minbase --include=python3-venv,ca-certificates bookworm "$work/base" ${MIRROR:+"$MIRROR"} >"$work/debootstrap.log"
rm -rf "$work"/base/var/cache/apt/archives/*.deb "$work"/base/var/lib/apt/lists/*
container=$("${buildah[@]}" from scratch)
"${buildah[@]}" add --quiet "$container" "$work/base" /
"${buildah[@]}" config --env PATH=/usr/local/bin:/usr/bin:/bin "$container"
"${buildah[@]}" commit --quiet --rm "$container" base

# The host's certificates and pip settings are mounted for the build alone, and stay out of the image.
printenv | sed -n 's/^PIP_\(INDEX_URL\|CERT\)=/\L\1 = /p' | sed '1i [global]' >"$work/pip.conf"
"${buildah[@]}" build --quiet --pull-never --network host --build-arg BASE=base -t bids-cnn \
    -v /etc/ssl/certs:/etc/ssl/certs:ro -v "$work/pip.conf:/etc/pip.conf:ro" "$source"
"${buildah[@]}" images bids-cnn

container=$("${buildah[@]}" from --pull-never bids-cnn)
install -d -m 777 "$work/out" "$work/out/host"
echo 'raise SystemExit("a package from the host was imported")' >"$work/out/host/numpy.py"
# To this uid all of the root is read-only, except the volume /tmp.
root=$("${buildah[@]}" mount "$container")
chmod 755 "$root/var/tmp"
try() {
    unshare --net "${buildah[@]}" run --network host --user 54321:54321 -e HOME=/nonexistent -e PYTHONPATH=/out/host \
        -v "$work/out:/out" ${bids:+-v "$bids:/data:ro"} "$container" -- bids-cnn "$@"
}
if [ $# -eq 3 ]; then
    bids=$(realpath "$2") try /data /out/real participant --participant-label "$3"
fi
try --demo /out/demo
