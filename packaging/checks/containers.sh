# shellcheck shell=bash
# Stands in for a container engine: builds the image's files, and runs them in namespaces.

# usage: instruction NAME. Prints its argument in the Dockerfile's last stage.
instruction() { tac "$checkout/Dockerfile" | sed -n "/^FROM /q; s/^$1 //p"; }

# usage: build_image DIRECTORY
build_image() {
    local binary=${RINGMILL_BIN:-} scripts suite
    hash mmdebstrap jq || die "install mmdebstrap and jq"
    if [[ -z $binary ]]; then
        cargo install --locked --path "$checkout/tools" --profile "${RINGMILL_PROFILE:-release}" --root "$1.cargo"
        binary=$1.cargo/bin/ringmill
    fi
    scripts=$(instruction 'COPY packaging\/docker')
    suite=$(sed -n 's/^FROM debian:\(.*\)-slim$/\1/p' "$checkout/Dockerfile")
    "${as_root[@]}" mmdebstrap --quiet --variant=minbase --skip=cleanup/tmp \
        --customize-hook="cp -r '$checkout/packaging/docker' \"\$1$scripts\"" \
        --customize-hook="chroot \"\$1\" $(instruction RUN) >/dev/null" "$suite" "$1"
    "${as_root[@]}" install "$binary" "$1/usr/bin/ringmill"
}

# usage: wait_until WHAT COMMAND...
wait_until() {
    local deadline=$((SECONDS + 90))
    until "${@:2}" &>"$work/last-try"; do
        ((SECONDS < deadline)) || die "gave up waiting until $1: $(tail -n 5 "$work/last-try")"
        sleep 0.2
    done
}

# usage: start_engine IMAGE. On a failure, the end of every log is shown.
start_engine() {
    image=$1
    declare -gA supervisor_of=()
    trap '(($? == 0)) || tail -n 12 "$work"/*.log >&2' EXIT
    mount -t tmpfs tmpfs /run
    echo "127.0.0.1 localhost" >"$work/hosts"
    mount --bind "$work/hosts" /etc/hosts
    ip link add containers type bridge
    ip address add 10.88.0.1/24 dev containers
    ip link set containers up
}

# usage: create NAME [HOST_NAME]. Its files are then in $work/NAME/root, and $work/NAME/env takes
# its variables, one on each line.
create() {
    local home=$work/$1 number
    number=$(($(wc -l <"$work/hosts") + 1))
    mkdir -p "$home"/{upper,work,root}
    mount -t overlay overlay -o "lowerdir=$image,upperdir=$home/upper,workdir=$home/work" "$home/root"
    touch "$home/root/etc/hosts"
    mount --bind "$work/hosts" "$home/root/etc/hosts"
    printf '%s\n' PATH=/usr/sbin:/usr/bin "HOSTNAME=$1" >"$home/env"
    echo "10.88.0.$number ${2:-} $1" >>"$work/hosts"
    ip netns add "$1"
    ip link add "veth$number" master containers up type veth peer eth0 netns "$1"
    ip -n "$1" address add "10.88.0.$number/24" dev eth0
    ip -n "$1" link set eth0 up
    ip -n "$1" link set lo up
}

# usage: volume NAME PATH. As with Docker, it gets the owner and mode of what the image has there.
volume() {
    local source=$work/$1/volumes$2 target=$work/$1/root$2
    mkdir -p "$source" "$target"
    chown --reference="$target" "$source"
    chmod --reference="$target" "$source"
    mount --bind "$source" "$target"
}

# usage: start NAME COMMAND... It runs as process 1, without io_uring. Set `user` for another one.
start() {
    local home=$work/$1 variables
    mapfile -t variables <"$home/env"
    # shellcheck disable=SC2016 # For the inner shell.
    python3 "$checkout/interop/harness/without_io_uring.py" nsenter "--net=/run/netns/$1" \
        unshare --pid --uts --fork --kill-child "--mount-proc=$home/root/proc" \
        bash -c 'hostname "$0" && exec "$@"' "$1" \
        chroot "--userspec=${user:-$(instruction USER)}" "$home/root" \
        env -i -C "$(instruction WORKDIR)" "${variables[@]}" "${@:2}" &>"$work/$1.log" &
    supervisor_of[$1]=$!
}

first_process() { ps -o pid= --ppid "${supervisor_of[$1]}" | tr -d ' '; }

# usage: execute NAME COMMAND...
execute() {
    local variables
    mapfile -t variables <"$work/$1/env"
    nsenter --target "$(first_process "$1")" --mount --net --pid --uts --root --wd \
        --setuid "$(instruction USER)" --setgid 1000 env -i "${variables[@]}" "${@:2}"
}

stop() {
    kill "$(first_process "$1")"
    wait "${supervisor_of[$1]}" || die "$1 did not stop cleanly"
}

# usage: round_trip ADDRESS TOPIC [KCAT_FLAG]...
round_trip() {
    local kcat=(timeout 60 kcat -b "$1" "${@:3}")
    echo "via $1" | "${kcat[@]}" -P -t "$2"
    [[ $("${kcat[@]}" -q -c 1 -X auto.offset.reset=earliest -G "readers-$RANDOM" "$2") == "via $1" ]] ||
        die "kcat read something else from $1 than it sent"
}
