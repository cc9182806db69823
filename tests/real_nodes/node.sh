#!/bin/sh
# The first process of a test node, in namespaces of its own: node.sh NAME FOLDER. It starts nothing but containerd.
set -eu
name=$1 folder=$2
hostname "$name"

# Whatever the kubelet and containerd write lands in memory.
for path in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$path"; done
for path in /etc /usr /opt; do
  mkdir -p "/run/layers$path/upper" "/run/layers$path/work"
  mount -t overlay overlay -o "lowerdir=$path,upperdir=/run/layers$path/upper,workdir=/run/layers$path/work" "$path"
done
mkdir /run/dev
mount -t tmpfs -o mode=755 tmpfs /run/dev
for device in "null c 1 3" "zero c 1 5" "full c 1 7" "random c 1 8" "urandom c 1 9" "tty c 5 0" "kmsg c 1 3"; do
  # shellcheck disable=SC2086
  mknod -m 666 /run/dev/$device
done
mount --move /run/dev /dev
mkdir /dev/pts /dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts /dev/pts
ln -s pts/ptmx /dev/ptmx
ln -s /proc/self/fd /dev/fd

# The kubelet would set these for the whole machine.
for group in vm kernel fs; do mount --bind -o ro "/proc/sys/$group" "/proc/sys/$group"; done
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1; do
  echo "${setting#*=}" > "/run/$(basename "${setting%=*}")"
  mount --bind "/run/$(basename "${setting%=*}")" "/proc/sys/${setting%=*}"
done
echo 1 > /proc/sys/net/ipv4/ip_forward

# Mounted anew, each hierarchy begins at this node's own cgroup.
hierarchies=$(awk '$3 == "cgroup" {print $2, $4}' /proc/mounts)
umount --recursive --lazy /sys
mount -t sysfs -o ro sysfs /sys
if [ -n "$hierarchies" ]; then
  mount -t tmpfs tmpfs /sys/fs/cgroup
  echo "$hierarchies" | while read -r path options; do
    mkdir "$path"
    mount -t cgroup -o "$options" cgroup "$path"
    for controller in $(basename "$path" | tr , ' '); do
      [ -e "/sys/fs/cgroup/$controller" ] || ln -s "$path" "/sys/fs/cgroup/$controller"
    done
  done
else
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mkdir /sys/fs/cgroup/init
  echo $$ > /sys/fs/cgroup/init/cgroup.procs
  controllers=$(sed 's/[^ ]\+/+&/g' /sys/fs/cgroup/cgroup.controllers)
  echo "$controllers" > /sys/fs/cgroup/cgroup.subtree_control
fi
mount --make-rshared /

containerd --config "$folder/containerd.toml" &
wait
