{{- if .Values.metrics.podMonitor.enabled }}
{{- if and (or .Values.users.secretName (eq .Values.tls.clientAuth "required")) (not .Values.metrics.secretName) }}
{{- fail "Prometheus needs metrics.secretName to scrape a cluster whose clients must authenticate" }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "ringmill.name" . }}
  labels: {{- merge (dict) .Values.metrics.podMonitor.labels (include "ringmill.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "ringmill.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      {{- with .Values.metrics.secretName }}
      basicAuth:
        username: {name: {{ . | quote }}, key: username}
        password: {name: {{ . | quote }}, key: password}
      {{- with $.Values.tls.secretName }}
      {{- $authority := dict "secret" (dict "name" . "key" "ca.crt") }}
      {{- $host := printf "%s-0.%s" (include "ringmill.name" $) (include "ringmill.domain" $) }}
      scheme: https
      # Prometheus connects by address, and all pods have the same certificate.
      tlsConfig: {{- merge (dict) $.Values.metrics.podMonitor.tlsConfig (dict "ca" $authority "serverName" $host) | toYaml | nindent 8 }}
      {{- end }}
      {{- end }}
{{- end }}
