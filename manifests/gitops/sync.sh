#!/bin/sh
# Makes the cluster of $SKERRY_CONFIG match a directory of a git branch, once. Run it from a timer.
# If the clone fails, or any manifest is refused, nothing changes.
set -eu

if [ $# -lt 4 ]; then
    echo "usage: $0 REPOSITORY BRANCH DIRECTORY SET [FLAG OF skerry apply]..." >&2
    exit 2
fi
repository=$1 branch=$2 directory=$3 set=$4
shift 4

# A fresh clone each time holds nothing that a run which was cut short could have left.
checkout=$(mktemp -d)
trap 'rm -rf "$checkout"' EXIT
git clone --quiet --depth 1 --branch "$branch" -- "$repository" "$checkout"
echo "applying $(git -C "$checkout" rev-parse --short HEAD)"
skerry apply --recursive --filename "$checkout/$directory" --prune --set "$set" "$@"
