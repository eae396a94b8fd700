# shellcheck shell=bash
# The image, started as users and Testcontainers start Kafka's.

READY_LINE='Transitioning from RECOVERY to RUNNING'

# usage: docker_run NAME [COMMAND]...
docker_run() {
    local entrypoint command=("${@:2}")
    mapfile -t entrypoint < <(instruction ENTRYPOINT | jq -r '.[]')
    ((${#command[@]})) || mapfile -t command < <(instruction CMD | jq -r '.[]')
    start "$1" "${entrypoint[@]}" "${command[@]}"
}

wait_for_ready_line() { wait_until "$1 says that it is ready" grep -q "$READY_LINE" "$work/$1.log"; }

# usage: as_testcontainers NAME START_SCRIPT VOTER_HOST
# The variables, command and copied script of org.testcontainers.kafka's containers.
as_testcontainers() {
    local script=/tmp/testcontainers_start.sh
    create "$1"
    printf '%s\n' CLUSTER_ID=4L6g3nShT-eMCtK--X86sw KAFKA_NODE_ID=1 KAFKA_PROCESS_ROLES=broker,controller \
        "KAFKA_LISTENERS=CONTROLLER://0.0.0.0:9094,TC-0://$1:19092,PLAINTEXT://0.0.0.0:9092,BROKER://:9093" \
        KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=BROKER:PLAINTEXT,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TC-0:PLAINTEXT \
        KAFKA_INTER_BROKER_LISTENER_NAME=BROKER KAFKA_CONTROLLER_LISTENER_NAMES=CONTROLLER \
        "KAFKA_CONTROLLER_QUORUM_VOTERS=1@$3:9094" \
        KAFKA_OFFSETS_TOPIC_{REPLICATION_FACTOR,NUM_PARTITIONS}=1 \
        KAFKA_TRANSACTION_STATE_LOG_{REPLICATION_FACTOR,MIN_ISR}=1 \
        KAFKA_LOG_FLUSH_INTERVAL_MESSAGES=9223372036854775807 \
        KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS=0 >>"$work/$1/env"
    docker_run "$1" sh -c "while [ ! -f $script ]; do sleep 0.1; done; $script"
    printf '%s\n' '#!/bin/bash' \
        "export KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://$1:9092,BROKER://$1:9093,TC-0://$1:19092" "$2" >"$work/script"
    chmod 777 "$work/script"
    mv "$work/script" "$work/$1/root$script"

    wait_for_ready_line "$1"
    execute "$1" curl -fsS -o /dev/null http://127.0.0.1:9404/readyz || die "the line came too early"
    round_trip "$1:9092" first
    round_trip "$1:19092" second
    kill -KILL "$(first_process "$1")"
    echo "packaging: the image serves kcat when started as Testcontainers does, with $2"
}

with_defaults() {
    local health
    create plain
    volume plain "$(instruction VOLUME)"
    mount -o remount,bind,ro "$work/plain/root"
    docker_run plain
    wait_for_ready_line plain
    mapfile -t health < <(instruction HEALTHCHECK | sed 's/.*CMD //' | jq -r '.[]')
    execute plain "${health[@]}" >/dev/null
    execute plain nc -z localhost 9092
    round_trip plain:9092 greetings
    stop plain

    # Arguments that are a command of ringmill's go to it.
    docker_run plain serve /etc/ringmill/server.properties
    wait_until "it serves again" execute plain "${health[@]}"
    [[ $(kcat -b plain:9092 -C -t greetings -e -q) == "via plain:9092" ]] || die "a restart lost the record"
    stop plain
    echo "packaging: the image serves kcat with its defaults and a read-only root, and keeps its data"
}

# usage: with_mounts NAME VOLUME DATA_DIR [SETTINGS_DIR]. Variables come on standard input.
with_mounts() {
    create "$1"
    cat >>"$work/$1/env"
    volume "$1" "$2"
    if [[ -n ${4:-} ]]; then
        volume "$1" "$4"
        printf '%s\r\n' listeners=PLAINTEXT://:29092 >"$work/$1/root$4/server.properties"
    fi
    docker_run "$1"
    wait_for_ready_line "$1"
    round_trip "$1:29092" greetings
    stop "$1"
    [[ -d $work/$1/volumes$3/greetings-0 ]] || die "$1 did not put its data on the volume, in $3"
    echo "packaging: the image takes $1's settings, and keeps its data in $3"
}

check_image() {
    start_engine "$1"
    as_testcontainers tc-apache /etc/kafka/docker/run localhost
    as_testcontainers tc-confluent /etc/confluent/docker/run tc-confluent
    with_defaults
    with_mounts apache /tmp/kraft-combined-logs /tmp/kraft-combined-logs /mnt/shared/config \
        <<<KAFKA_LOG_DIRS=/tmp/kraft-combined-logs
    with_mounts confluent /var/lib/kafka/data /var/lib/kafka/data \
        <<<KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://confluent:29092
    user=1001:0 with_mounts bitnami /bitnami/kafka /bitnami/kafka/data <<<KAFKA_CFG_LISTENERS=PLAINTEXT://:29092
}
