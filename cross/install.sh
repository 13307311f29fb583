#!/bin/sh
# Installs Skerry's agent or controller under /usr/local, as a systemd service.
set -eu

prefix=/usr/local

usage() {
  cat <<'EOF'
usage: install.sh [--from URL|DIR] [--join TOKEN [--name NAME] [--broker URL]]
       install.sh [--from URL|DIR] --controller
       install.sh [--controller] --uninstall [--purge]

  --from        where the files of `cargo xtask dist` are [default: beside this script]
  --join        join the cluster with a token from `skerry token create`
  --name        the node's name [default: the host name]
  --broker      reach the broker here, and not where the token says
  --controller  the controller and the `skerry` command, in place of the agent
  --uninstall   remove the program and its service, and keep settings and data
  --purge       remove those too, with the user
EOF
}

fail() {
  printf 'error: %s\n' "$1" >&2
  exit 1
}

is_booted() { [ -d /run/systemd/system ]; }

# Goes by the system's own programs. `uname` tells of the kernel, and a 32-bit Raspberry Pi OS often
# runs on a 64-bit one.
userland() {
  # The ELF header's class, and its machine.
  case $(od -An -tu1 -j4 -N1 /bin/ls | tr -d ' ')-$(od -An -tu1 -j18 -N1 /bin/ls | tr -d ' ') in
    2-62) echo x86_64 ;;
    2-183) echo aarch64 ;;
    1-40)
      case $(uname -m) in
        armv[56]*) fail "this board's processor is older than ARMv7; use a Pi 2, a Zero 2 or later" ;;
      esac
      echo armv7
      ;;
    *) fail "Skerry has no build for this system; use x86-64, 64-bit ARM or ARMv7 Linux" ;;
  esac
}

fetch() {
  case $from in
    http://* | https://*)
      if command -v curl >/dev/null; then
        curl --fail --silent --show-error --location --connect-timeout 30 --speed-limit 100 \
          --speed-time 120 --output "$scratch/$1" "$from/$1"
      else
        wget --no-verbose --tries 3 --timeout 120 --output-document "$scratch/$1" "$from/$1"
      fi
      ;;
    *) cp -- "$from/$1" "$scratch/$1" ;;
  esac 2>"$scratch/why" ||
    fail "cannot get $from/$1 ($(tail -n 1 "$scratch/why")); check --from and the network, and try again"
}

download() {
  arch=$(userland)
  fetch SHA256SUMS
  line=$(tr -d '\r' <"$scratch/SHA256SUMS" |
    grep -E "^[0-9a-f]{64} [ *]$name-[0-9][0-9A-Za-z.+-]*-$arch\.tar\.gz\$" | tail -n 1)
  [ -n "$line" ] || case $name-$arch in
    skerry-armv7) fail "the controller has no 32-bit build; install it on a 64-bit system" ;;
    *) fail "$from/SHA256SUMS lists no $name for $arch; make one with \`cargo xtask dist --target $arch\`" ;;
  esac
  archive=${line##*[ *]}
  fetch "$archive"
  [ "$(sha256sum <"$scratch/$archive" | cut -d' ' -f1)" = "${line%% *}" ] ||
    fail "$archive does not match its checksum, so nothing was installed; try again, and if it still differs, copy the files to $from anew"
  mkdir "$scratch/tree"
  tar -xzf "$scratch/$archive" -C "$scratch/tree" --strip-components 1
}

# A power cut leaves the old file or the new, and a program that runs keeps its own.
stage() { install -D -m "$(stat -c %a "$scratch/tree/$1")" "$scratch/tree/$1" "$prefix/$1.new"; }
commit() { sync "$prefix/$1.new" && mv "$prefix/$1.new" "$prefix/$1"; }

put_in_place() {
  stage "bin/$name"
  version=$("$prefix/bin/$name.new" --version 2>&1) || {
    rm "$prefix/bin/$name.new"
    fail "$archive does not run here, so nothing was installed; it needs glibc 2.31 or later, as in Debian 11"
  }
  commit "bin/$name"
  for file in $(cd "$scratch/tree" && find lib share -type f); do
    stage "$file"
    commit "$file"
  done
  SKERRY_NO_START=1 "$setup" configure
  echo "Installed $version."
}

start() {
  if ! is_booted; then
    echo "systemd is not running, so $unit starts at the next boot."
  elif systemctl restart "$unit" 2>/dev/null; then
    echo "$unit is running."
  elif [ "$role" = agent ] && [ ! -e /var/lib/skerry-agent/identity ] && [ -z "$token" ]; then
    echo "To join a cluster, run this again with --join TOKEN, or put the token on the boot partition as skerry-join.txt."
  else
    fail "$unit did not start; \`journalctl -u $unit\` says why"
  fi
}

join() {
  ! is_booted || systemctl stop "$unit"
  # In the environment, other users do not see the token.
  SKERRY_JOIN=$token SKERRY_NAME=$node SKERRY_BROKER=$broker "$prefix/bin/$name" join >"$scratch/joined" || {
    # A device that had joined before goes back to its work.
    ! is_booted || systemctl start --no-block "$unit"
    exit 1
  }
  # The rest says how to start the service, which comes next.
  head -n 1 "$scratch/joined"
}

uninstall() {
  [ -x "$setup" ] || fail "$name is not installed under $prefix; for the controller, add --controller"
  "$setup" remove
  rm -f "$prefix/bin/$name" "$prefix/lib/systemd/system/$unit"
  rm -rf "${prefix:?}/share/doc/$name"
  rmdir "$prefix/lib/systemd/system" "$prefix/lib/systemd" "$prefix/share/doc" 2>/dev/null || true
  if [ "$purge" = true ]; then
    "$setup" purge
    rm -r "${prefix:?}/lib/$name"
    echo "Removed $name, with its settings, data and user."
  else
    "$setup" remove
    echo "Removed $name. Its settings and /var/lib/$name stay until you add --purge."
  fi
}

main() {
  name=skerry-agent role=agent from='' token=${SKERRY_JOIN:-} node='' broker='' remove=false purge=false
  while [ $# -gt 0 ]; do
    case $1 in
      --*=*)
        option=${1%%=*} value=${1#*=}
        shift
        set -- "$option" "$value" "$@"
        continue
        ;;
      --from | --join | --name | --broker)
        [ -n "${2:-}" ] || fail "$1 needs a value; see --help"
        case $1 in
          --from) from=${2%/} ;;
          --join) token=$2 ;;
          --name) node=$2 ;;
          --broker) broker=$2 ;;
        esac
        shift
        ;;
      --controller) name=skerry role=controller ;;
      --uninstall) remove=true ;;
      --purge) purge=true ;;
      -h | --help) usage && return ;;
      -*) fail "there is no option $1; see --help" ;;
      *) fail "a value stands without its option, such as --join; see --help" ;;
    esac
    shift
  done
  unit=skerry-$role.service setup=$prefix/lib/$name/setup

  [ "$purge" = false ] || [ "$remove" = true ] || fail "--purge goes with --uninstall"
  [ -z "$node$broker" ] || [ -n "$token" ] || fail "--name and --broker go with --join"
  [ -z "$token" ] || [ "$role" = agent ] || fail "--join is for the agent; install the controller without it"
  [ "$(id -u)" = 0 ] || fail "this needs root; run it with sudo"
  [ ! -e "/usr/lib/$name/setup" ] || fail "$name is installed as a .deb here; upgrade or remove it with apt"
  umask 022
  if [ "$remove" = true ]; then
    uninstall
    return
  fi

  command -v systemctl >/dev/null || fail "this system has no systemd; unpack the tarball, and have its init run bin/$name"
  [ -n "$from" ] || { [ -f "$0" ] && from=$(dirname "$0"); } || fail "say where the files are, with --from URL"
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  trap 'exit 1' INT TERM HUP
  download
  put_in_place
  [ -z "$token" ] || join
  [ "$role" = agent ] || systemctl --quiet reenable "$unit"
  start
}

# Nothing happens before this line, so a download of this script that was cut short does no harm.
main "$@"
