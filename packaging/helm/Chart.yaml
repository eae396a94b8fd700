apiVersion: v2
name: ringmill
description: A cluster of Ringmill, a Kafka-compatible broker
type: application
version: 0.1.0
# For the label apps.kubernetes.io/pod-index.
kubeVersion: ">=1.28.0-0"
