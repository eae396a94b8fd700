# shellcheck shell=bash
# The chart, under a real API server, controller manager and scheduler. There is no kubelet: each
# pod that they schedule is started here, from its spec, in the image's files.

# usage: install_kubernetes LINK
install_kubernetes() {
    local packages=(kubernetes-server=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4.2.0 etcd=3.4.16) prefix
    prefix=${XDG_CACHE_HOME:-$HOME/.cache}/ringmill/kubernetes-$(sha256sum <<<"${packages[*]}" | head -c 12)
    if [[ ! -e $prefix/complete ]]; then
        command -v micromamba >/dev/null || die "install micromamba, which fetches Kubernetes and Helm"
        micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "${packages[@]}"
        touch "$prefix/complete"
    fi
    ln -s "$prefix/bin" "$1"
}

start_control_plane() {
    local token node server=https://127.0.0.1:6443
    export PATH=$work/bin:$PATH KUBECONFIG=$work/kubeconfig HOME=$work
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >"$work/tokens"
    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api -addext subjectAltName=IP:127.0.0.1 \
        -keyout "$work/api.key" -out "$work/api.crt" 2>/dev/null
    {
        kubectl config set-cluster check "--server=$server" "--certificate-authority=$work/api.crt"
        kubectl config set-credentials admin "--token=$token"
        kubectl config set-context check --cluster=check --user=admin
        kubectl config use-context check
    } >/dev/null
    etcd --data-dir "$work/etcd" &>"$work/etcd.log" &
    # Pods get their zones by default only from 1.35 on. No kubelet will lift a new node's taint.
    kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=10.88.0.1 \
        "--tls-cert-file=$work/api.crt" "--tls-private-key-file=$work/api.key" "--token-auth-file=$work/tokens" \
        "--service-account-key-file=$work/api.key" "--service-account-signing-key-file=$work/api.key" \
        "--service-account-issuer=$server" --service-cluster-ip-range=10.96.0.0/24 \
        --feature-gates=PodTopologyLabelsAdmission=true --disable-admission-plugins=TaintNodesByCondition \
        &>"$work/api-server.log" &
    wait_until "the API server is ready" kubectl get --raw /readyz
    local flags=("--kubeconfig=$KUBECONFIG" --leader-elect=false --secure-port=0)
    kube-controller-manager "${flags[@]}" \
        --controllers=statefulset,persistentvolume-binder,serviceaccount,disruption,endpointslice \
        &>"$work/controller-manager.log" &
    kube-scheduler "${flags[@]}" &>"$work/scheduler.log" &

    for node in a-1 a-2 b-1 c-1; do
        kubectl create -f - >/dev/null <<END
apiVersion: v1
kind: Node
metadata:
  name: $node
  labels: {kubernetes.io/hostname: $node, topology.kubernetes.io/zone: zone-${node%-*}}
status:
  allocatable: {cpu: 64, memory: 256Gi, pods: 100}
END
    done
    for node in {1..10}; do
        kubectl create -f - >/dev/null <<END
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk-$node}
spec:
  capacity: {storage: 100Gi}
  accessModes: [ReadWriteOnce]
  hostPath: {path: /unused}
END
    done
}

# Each release gets a namespace of its name, which admits only restricted pods.
create_namespace() {
    kubectl create namespace "$1" >/dev/null
    kubectl label namespace "$1" pod-security.kubernetes.io/enforce=restricted >/dev/null
    kubectl config set-context --current "--namespace=$1" >/dev/null
}

# usage: release NAME [HELM_FLAG]...
release() {
    helm upgrade --install "$1" "$checkout/packaging/helm" --set image=ringmill:check --set resources.requests.cpu=500m \
        --set 'config.ringmill\.journal\.bytes=8388608' "${@:2}" >/dev/null
}

# usage: project KIND/NAME DIRECTORY. Writes a ConfigMap or a Secret in the kubelet's layout.
project() {
    local key version=..$RANDOM$RANDOM object
    object=$(kubectl get "$1" -o json | jq 'if .kind == "Secret" then .data | map_values(@base64d) else .data end')
    mkdir "$2/$version"
    for key in $(jq -r 'keys[]' <<<"$object"); do
        jq -j --arg key "$key" '.[$key]' <<<"$object" >"$2/$version/$key"
        ln -sfn "..data/$key" "$2/$key"
    done
    ln -s "$version" "$2/..next"
    mv -T "$2/..next" "$2/..data"
}

# usage: from_spec POD FILTER. `$c` is the container.
from_spec() { jq -r ".spec.containers[0] as \$c | $2" "$work/$1.json"; }

# shellcheck disable=SC2016 # The variables are jq's.
create_pod() {
    local path source
    wait_until "$1 is scheduled" kubectl wait --timeout=1s --for=condition=PodScheduled "pod/$1"
    kubectl get "pod/$1" -o json >"$work/$1.json"
    create "$1" "$(from_spec "$1" '"\(.spec.hostname).\(.spec.subdomain).\(.metadata.namespace).svc.cluster.local"')"
    from_spec "$1" '. as $pod | reduce $c.env[] as $it ({}; . as $known | .[$it.name] = (
            if $it.value then $it.value | gsub("\\$\\((?<name>\\w+)\\)"; $known[.name])
            elif $it.valueFrom.resourceFieldRef.resource == "requests.cpu"
            then $c.resources.requests.cpu | rtrimstr("m") | tonumber / 1000 | ceil
            else $it.valueFrom.fieldRef.fieldPath | if . == "metadata.name" then $pod.metadata.name
                else $pod.metadata.labels[ltrimstr("metadata.labels[")[1:-2]] end
            end)) | to_entries[] | "\(.key)=\(.value // "")"' >>"$work/$1/env"
    while read -r path source; do
        volume "$1" "$path"
        chown "0:$(from_spec "$1" .spec.securityContext.fsGroup)" "$work/$1/root$path"
        chmod 2775 "$work/$1/root$path"
        [[ -z $source ]] || project "$source" "$work/$1/root$path"
    done < <(from_spec "$1" '$c.volumeMounts[] as $it | .spec.volumes[] | select(.name == $it.name) | $it.mountPath + " " + (
        if .secret then "secret/" + .secret.secretName elif .configMap then "configmap/" + .configMap.name else "" end)')
    mount -o remount,bind,ro "$work/$1/root"
}

# shellcheck disable=SC2016
start_pod() {
    local command
    mapfile -t command < <(from_spec "$1" '$c.command[]')
    user=$(from_spec "$1" '.spec.securityContext | "\(.runAsUser):\(.runAsGroup)"') start "$1" "${command[@]}"
}

# usage: probe POD PROBE
probe() {
    local url
    url=$(from_spec "$1" "\$c.$2.httpGet as \$it | \$c.ports[] | select(.name == \$it.port)
        | \"\(\$it.scheme | ascii_downcase)://$1:\(.containerPort)\(\$it.path)\"")
    curl --noproxy '*' --silent --show-error --fail --output /dev/null "$url"
}

start_pods() {
    local pod
    for pod; do
        create_pod "$pod"
        start_pod "$pod"
        # Even the first, which has no cluster yet.
        wait_until "$pod is live" probe "$pod" livenessProbe
    done
    for pod; do
        wait_until "$pod is ready" probe "$pod" readinessProbe
    done
    wait_until "the cluster is healthy" execute "$1" ringmill cluster health
}

# shellcheck disable=SC2016
run_pre_stop() {
    local command
    mapfile -t command < <(from_spec "$1" '$c.lifecycle.preStop.exec.command[]')
    execute "$1" "${command[@]}" &>"$work/pre-stop.log"
}

# usage: refused MESSAGE HELM_FLAG...
refused() {
    ! release refused --dry-run=server "${@:2}" 2>"$work/refusal" || die "the chart took ${*:2}"
    grep -qF "$1" "$work/refusal" || die "for ${*:2}, the chart said: $(<"$work/refusal")"
}

plain_release() {
    local pods=(plain-ringmill-{0,1,2}) hook service pod
    create_namespace plain
    printf '%s\n' 'racksFromZones: true' 'config: {log.retention.bytes: 10000000000}' >"$work/values.yaml"
    release plain --values "$work/values.yaml"
    start_pods "${pods[@]}"
    round_trip "${pods[0]}:9092" orders
    execute "${pods[0]}" ringmill cluster describe >"$work/described"
    [[ $(grep -o 'zone-[abc]' "$work/described" | sort -u | wc -l) == 3 ]] || die "the racks are not the three zones"
    execute "${pods[0]}" ringmill config get --broker 0 --all >"$work/settings"
    grep -qE 'log.retention.bytes +file +10000000000' "$work/settings" || die "a value of config did not arrive"
    curl --noproxy '*' -fsS -o "$work/metrics" "http://${pods[1]}:9404/metrics"
    grep -q '^ringmill_ready 1' "$work/metrics" || die "there are no metrics"
    wait_until "the budget covers the pods" \
        kubectl wait --timeout=1s '--for=jsonpath={.status.expectedPods}=3' pdb/plain-ringmill
    for service in plain-ringmill{,-headless}; do
        [[ $(kubectl get pods -o name -l "$(kubectl get "service/$service" -o json |
            jq -r '.spec.selector | to_entries | map("\(.key)=\(.value)") | join(",")')" | wc -l) == 3 ]] ||
            die "$service does not select the pods"
    done

    # As in a rolling update that does not wait for the first pod to catch up.
    run_pre_stop "${pods[2]}"
    stop "${pods[2]}"
    run_pre_stop "${pods[1]}" &
    hook=$!
    sleep 3
    kill -0 "$hook" || die "a second pod may stop while the first is away"
    start_pod "${pods[2]}"
    wait "$hook"

    release plain --values "$work/values.yaml" --set replicas=4
    start_pods plain-ringmill-3
    execute "${pods[0]}" ringmill topic create --topic wide --partitions 1 --replication-factor 4 >/dev/null
    for pod in "${pods[@]}" plain-ringmill-3; do
        stop "$pod"
    done
    echo "packaging: the chart's three nodes serve from three racks, stop in turn, and take a fourth"
}

# usage: issue_certificate RELEASE COMMON_NAME
issue_certificate() {
    openssl req -x509 -newkey rsa:2048 -nodes -subj "/CN=$2" -CA "$work/ca.crt" -CAkey "$work/ca.key" \
        -addext basicConstraints=CA:FALSE -addext "subjectAltName=DNS:*.$1-ringmill-headless.$1.svc.cluster.local" \
        -keyout "$work/tls.key" -out "$work/tls.crt" 2>/dev/null
    kubectl create secret generic tls --from-file="$work/"{tls.key,tls.crt,ca.crt} --dry-run=client -o json |
        kubectl apply -f - >/dev/null
}

shows_certificate() { openssl s_client -connect "$1" </dev/null 2>&1 | grep "subject=CN *= *$2"; }

http_status() { curl --noproxy '*' --silent --output /dev/null --write-out '%{http_code}' "$@"; }

tls_release() {
    local pods=(tls-ringmill-{0,1,2}) address=tls-ringmill-0.tls-ringmill-headless.tls.svc.cluster.local:9092
    local tls=(-X security.protocol=SSL -X "ssl.ca.location=$work/ca.crt") pod
    create_namespace tls
    issue_certificate tls first
    release tls --set tls.secretName=tls,tls.clientAuth=required
    start_pods "${pods[@]}"
    round_trip "$address" orders "${tls[@]}" -X "ssl.key.location=$work/tls.key" -X "ssl.certificate.location=$work/tls.crt"
    ! kcat -b "$address" "${tls[@]}" -L -m 2 &>/dev/null || die "a client got in without a certificate"
    [[ $(http_status "http://${pods[0]}:9404/metrics") == 403 ]] || die "anyone gets the metrics"

    issue_certificate tls renewed
    project secret/tls "$work/${pods[0]}/root/etc/ringmill/tls"
    wait_until "the renewed certificate is in use" shows_certificate "$address" renewed
    for pod in "${pods[@]}"; do
        stop "$pod"
    done
    echo "packaging: the chart's nodes serve over mutual TLS, and take up a renewed certificate"
}

users_release() {
    local pods=(users-ringmill-{0,1,2}) address=users-ringmill-0.users-ringmill-headless.users.svc.cluster.local:9092
    local sasl=(-X security.protocol=SASL_SSL -X "ssl.ca.location=$work/ca.crt" -X sasl.mechanism=SCRAM-SHA-512)
    local ada=("${sasl[@]}" -X sasl.username=ada -X sasl.password=two)
    create_namespace users
    issue_certificate users first
    # shellcheck disable=SC2016 # The dollar is part of a password.
    kubectl create secret generic users --from-literal='node=a+b/c=$d;' --from-literal=$'admin=one==\r\n' \
        --from-literal=ada=two >/dev/null
    kubectl create secret generic metrics --from-literal=username=prometheus --from-literal=password=three >/dev/null
    release users --set tls.secretName=tls,users.secretName=users,metrics.secretName=metrics
    start_pods "${pods[@]}"
    round_trip "$address" orders "${sasl[@]}" -X sasl.username=admin -X sasl.password=one==
    ! kcat -b "$address" "${sasl[@]}" -X sasl.username=admin -X sasl.password=guess -L -m 2 &>/dev/null ||
        die "a wrong password got in"
    ! timeout 60 kcat -b "$address" "${ada[@]}" -C -t orders -e &>"$work/refusal" || die "ada reads without an ACL"
    grep -q 'authorization failed' "$work/refusal" || die "ada was told: $(<"$work/refusal")"
    execute "${pods[1]}" ringmill acl add --allow-principal User:ada --consumer --topic orders --group ada >/dev/null
    wait_until "ada may read" timeout 60 kcat -b "$address" "${ada[@]}" -C -t orders -c 1

    local scrape=("https://${address%:*}:9404/metrics" --cacert "$work/ca.crt")
    [[ $(http_status "${scrape[@]}") == 401 ]] || die "the metrics demand no login"
    [[ $(http_status "${scrape[@]}" --user prometheus:three) == 200 ]] || die "the metrics refuse the login"
    echo "packaging: the chart's nodes serve the Secret's users under ACLs, and metrics behind a login"
}

check_helm() {
    start_engine "$1"
    start_control_plane
    helm lint --quiet --strict "$checkout/packaging/helm" --set image=ringmill:check \
        --set metrics.podMonitor.enabled=true,metrics.secretName=metrics,tls.secretName=tls
    refused "set image" --set image=
    refused "replica" --set replica=5
    refused "more than replicas" --set replicas=2
    refused "needs tls.secretName" --set users.secretName=users
    refused "the chart sets it" --set config.listeners=PLAINTEXT://:9092
    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=authority -keyout "$work/ca.key" -out "$work/ca.crt" 2>/dev/null
    plain_release
    tls_release
    users_release
}
