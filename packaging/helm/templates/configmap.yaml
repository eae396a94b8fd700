apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "ringmill.name" . }}
  labels: {{- include "ringmill.labels" . | nindent 4 }}
data:
  server.properties: | {{- include "ringmill.settings" . | nindent 4 }}
  start: | {{- .Files.Get "files/start" | trim | nindent 4 }}
  wait-until-safe: | {{- .Files.Get "files/wait-until-safe" | trim | nindent 4 }}
