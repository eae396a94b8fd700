# docs/guides/kubernetes.md has the steps.

# Required. No image is published: build the Dockerfile, and push it where your nodes can pull it.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Each pod is a broker, and its index is its node id.
replicas: 3
# So many of the first pods are also controllers. Do not change it after the installation.
controllers: 3

# Broker settings, such as `log.retention.hours: 72`. They win over the chart's defaults.
config: {}
# More environment variables, as in a container's `env`.
extraEnv: []

storage:
  size: 100Gi
  # Empty is the cluster's default class.
  className: ""

# A broker runs one shard for each CPU that it requests, and sizes its cache by the memory limit.
resources:
  requests:
    cpu: 2
    memory: 4Gi
  limits:
    memory: 4Gi

# Makes each pod's zone its rack. Needs Kubernetes 1.35, which labels pods with their zones.
racksFromZones: false

tls:
  # A Secret with tls.key, tls.crt and ca.crt. It puts TLS on the Kafka listeners.
  secretName: ""
  # Whether clients must show a certificate: none, requested or required.
  clientAuth: none

users:
  # A Secret with one key for each of the first users, holding the password. The key `node` is for
  # the nodes themselves. It turns on SCRAM-SHA-512 and ACLs, and needs `tls.secretName`.
  secretName: ""
  superUsers: [admin]

metrics:
  # A Secret with `username` and `password`, which /metrics then demands, over TLS if the cluster has
  # it. Without one, a cluster whose clients must authenticate shows its metrics to no other host.
  secretName: ""
  # Needs the Prometheus Operator.
  podMonitor:
    enabled: false
    labels: {}
    # Added to the endpoint's, such as the client certificate that `tls.clientAuth` demands.
    tlsConfig: {}

# How long a pod that is told to stop waits until the cluster can take writes without it.
safeStopTimeoutSeconds: 120

# RuntimeDefault denies io_uring, so brokers run on epoll. Name a Localhost profile that allows it.
seccompProfile:
  type: RuntimeDefault

clusterDomain: cluster.local
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Empty keeps the pods on different nodes.
affinity: {}
