#!/bin/sh
# Runs a program in a throwaway copy of this machine: an overlay of / whose changes stay in memory,
# with its own mounts, processes, host name and (empty) network. It starts in the project.
set -eu
if [ -z "${INSIDE-}" ]; then
  export INSIDE=1 PATH="$PATH:/usr/sbin:/sbin"
  exec unshare --mount --uts --net --ipc --pid --kill-child --propagation private sh "$0" "$@"
fi
program=$(readlink -f "$1"); shift
mkdir -p ../layers; mount -t tmpfs none ../layers
layers=$(cd ../layers; pwd); root=$layers/root
mkdir "$layers/upper" "$layers/work" "$root"
mount -t overlay none -o "lowerdir=/,upperdir=$layers/upper,workdir=$layers/work" "$root"

# The program may be on another file system, which the overlay does not reach.
if [ ! -e "$root$program" ]; then
  tree=${program%/*/*}; mkdir -p "$root$tree"; mount --bind -o ro "$tree" "$root$tree"
fi
mkdir -p "$root/srv/project"; cp -a . "$root/srv/project"
mount -t tmpfs -o mode=755 none "$root/run"; mkdir "$root/run/lock"
mount -t tmpfs -o mode=755 none "$root/dev"; mkdir -m 1777 "$root/dev/shm" "$root/dev/pts"
for device in null zero random urandom; do : >"$root/dev/$device"; mount --bind "/dev/$device" "$root/dev/$device"; done
mount -t devpts -o newinstance none "$root/dev/pts"; ln -s pts/ptmx "$root/dev/ptmx"
ln -s /proc/self/fd "$root/dev/fd"
mount -t sysfs -o ro none "$root/sys"

# Only the network's kernel parameters are private, and no kernel module is.
mount -t proc none "$root/proc"
mount --bind "$root/proc/sys/net" "$root/proc/sys/net"
mount --rbind "$root/proc/sys" "$root/proc/sys"; mount -o remount,bind,ro "$root/proc/sys"
rm -f "$root/sbin/modprobe" "$root/usr/sbin/modprobe"
printf '#!/bin/sh\necho "modprobe $*" >>/run/calls\n' >"$root/usr/sbin/modprobe"; chmod 755 "$root/usr/sbin/modprobe"
ip link set lo up

export HOME=/root PATH=/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin
exec chroot "$root" sh -ec '
  cd /srv/project; umask 022
  sh -e prepare >/run/prepared 2>&1 || { cat /run/prepared >&2; exit 99; }
  if [ "${BUSYBOX-}" ]; then
    for applet in awk cat chgrp chmod chown cksum cp cut date dirname env grep head hostname id ip ln ls mkdir \
      mktemp mv nproc readlink rm rmdir sed sha256sum stat sysctl timeout tr uname; do
      ln -sf "$(command -v busybox)" "/usr/local/sbin/$applet"
    done
    ln -sf "$(command -v busybox)" /bin/sh
  fi
  "$@"' sh "$program" "$@"
