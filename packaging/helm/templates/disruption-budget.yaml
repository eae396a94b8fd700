apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "ringmill.name" . }}
  labels: {{- include "ringmill.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "ringmill.selector" . | nindent 6 }}
