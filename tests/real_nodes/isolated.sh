#!/bin/sh
# Runs a command with a network, mounts and processes of its own, which all end with it.
[ "$(id -u)" = 0 ] || { echo "A real kubelet needs root: run this with sudo." >&2; exit 2; }
exec unshare --net --mount --pid --fork --mount-proc --kill-child sh -c '"$@"; exit' - "$@"
