{{/* Short enough for the labels that a StatefulSet derives from it. */}}
{{- define "ringmill.name" -}}
{{- $name := contains "ringmill" .Release.Name | ternary .Release.Name (print .Release.Name "-ringmill") -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{/* A pod's host name is its own name, a dot, and this. */}}
{{- define "ringmill.domain" -}}
{{ include "ringmill.name" . }}-headless.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end -}}

{{- define "ringmill.selector" -}}
app.kubernetes.io/name: ringmill
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "ringmill.labels" -}}
{{ include "ringmill.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end -}}

{{- define "ringmill.protocol" -}}
{{ if .Values.users.secretName }}SASL_SSL{{ else if .Values.tls.secretName }}SSL{{ else }}PLAINTEXT{{ end }}
{{- end -}}

{{/* The settings that all pods share. files/start adds each pod's own. */}}
{{- define "ringmill.settings" -}}
{{- $voters := list -}}
{{- range until (int .Values.controllers) -}}
{{- $voters = append $voters (printf "%d@%s-%d.%s:9093" . (include "ringmill.name" $) . (include "ringmill.domain" $)) -}}
{{- end -}}
{{- $protocol := include "ringmill.protocol" . -}}
{{- $replicas := min 3 .Values.replicas -}}
{{- $inSync := max 1 (sub $replicas 1) -}}
controller.quorum.voters={{ join "," $voters }}
controller.listener.names=CONTROLLER
inter.broker.listener.name=INTERNAL
listener.security.protocol.map=CLIENT:{{ $protocol }},INTERNAL:{{ $protocol }},CONTROLLER:{{ $protocol }}
log.dirs=/var/lib/ringmill/data
ringmill.http.listener=:9404
ringmill.http.metrics.access=auto
default.replication.factor={{ $replicas }}
offsets.topic.replication.factor={{ $replicas }}
transaction.state.log.replication.factor={{ $replicas }}
min.insync.replicas={{ $inSync }}
transaction.state.log.min.isr={{ $inSync }}
{{- if .Values.racksFromZones }}
replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector
{{- end }}
{{- if .Values.tls.secretName }}
ssl.keystore.type=PEM
ssl.keystore.location=/run/ringmill/keystore.pem
ssl.truststore.type=PEM
ssl.truststore.location=/etc/ringmill/tls/ca.crt
listener.name.client.ssl.client.auth={{ .Values.tls.clientAuth }}
listener.name.internal.ssl.client.auth=required
listener.name.controller.ssl.client.auth=required
{{- if .Values.metrics.secretName }}
ringmill.http.ssl.listener=CLIENT
{{- end }}
{{- end }}
{{- if .Values.users.secretName }}
sasl.enabled.mechanisms=PLAIN
sasl.mechanism.inter.broker.protocol=PLAIN
sasl.mechanism.controller.protocol=PLAIN
listener.name.client.sasl.enabled.mechanisms=SCRAM-SHA-512
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:node{{ range .Values.users.superUsers }};User:{{ . }}{{ end }}
{{- end }}
{{- range $key, $value := .Values.config }}
{{- if has $key (list "node.id" "broker.id" "process.roles" "listeners" "advertised.listeners") }}
{{- fail (printf "config: %s differs from pod to pod, so the chart sets it" $key) }}
{{- end }}
{{- /* YAML's numbers arrive as floats, and would be printed as 1e+09. */}}
{{- if and (kindIs "float64" $value) (eq (floor $value) $value) }}
{{- if gt (len (printf "%.0f" $value)) 15 }}
{{- fail (printf "config: quote the value of %s, or it will be rounded" $key) }}
{{- end }}
{{- $value = int64 $value }}
{{- end }}
{{ $key }}={{ toString $value | replace "\\" "\\\\" }}
{{- end }}
{{- end -}}
