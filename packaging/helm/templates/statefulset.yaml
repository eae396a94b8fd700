{{- if gt (int .Values.controllers) (int .Values.replicas) }}
{{- fail "controllers must not be more than replicas" }}
{{- end }}
{{- if and .Values.users.secretName (not .Values.tls.secretName) }}
{{- fail "users.secretName needs tls.secretName, or the nodes' password would cross the network in the clear" }}
{{- end }}
{{- if and (ne .Values.tls.clientAuth "none") (not .Values.tls.secretName) }}
{{- fail "tls.clientAuth needs tls.secretName" }}
{{- end }}
{{- if and .Values.racksFromZones (hasKey .Values.config "broker.rack") }}
{{- fail "config: broker.rack comes from the zone when racksFromZones is set" }}
{{- end }}
{{- $name := include "ringmill.name" . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "ringmill.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}-headless
  replicas: {{ .Values.replicas }}
  # A new cluster needs all its controllers at once.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "ringmill.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ringmill.selector" . | nindent 8 }}
      annotations:
        # So that other settings restart the pods.
        checksum/settings: {{ print (include "ringmill.settings" .) (.Files.Get "files/start") | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # A Service named `kafka` would otherwise set KAFKA_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.safeStopTimeoutSeconds 120 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {{- toYaml .Values.seccompProfile | nindent 10 }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "ringmill.selector" . | nindent 18 }}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: {{ .Values.racksFromZones | ternary "DoNotSchedule" "ScheduleAnyway" }}
          labelSelector:
            matchLabels: {{- include "ringmill.selector" . | nindent 14 }}
      containers:
        - name: ringmill
          image: {{ required "set image to where you have pushed Ringmill's image" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command: [bash, /etc/ringmill/chart/start]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_HOST
              value: $(POD_NAME).{{ include "ringmill.domain" . }}
            - name: NODE_ID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - name: CONTROLLERS
              value: {{ .Values.controllers | quote }}
            {{- if .Values.racksFromZones }}
            - name: ZONE
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}
            {{- end }}
            {{- if and (dig "requests" "cpu" "" .Values.resources) (not (hasKey .Values.config "ringmill.shards")) }}
            # Without a CPU limit, a broker would count every core of the node as its own.
            - name: KAFKA_RINGMILL_SHARDS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
            {{- end }}
            - name: RINGMILL_BOOTSTRAP_SERVER
              value: $(POD_HOST):9094
            - name: RINGMILL_COMMAND_CONFIG
              value: /run/ringmill/client.properties
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: client, containerPort: 9092}
            - {name: controller, containerPort: 9093}
            - {name: internal, containerPort: 9094}
            - {name: http, containerPort: 9404}
          # This answers during recovery too, so a long one needs no startup probe.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 6
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 4
          {{- if gt (int .Values.replicas) 1 }}
          lifecycle:
            preStop:
              exec:
                command: [bash, /etc/ringmill/chart/wait-until-safe, {{ .Values.safeStopTimeoutSeconds | quote }}]
          {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/ringmill}
            - {name: chart, mountPath: /etc/ringmill/chart}
            - {name: run, mountPath: /run/ringmill}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/ringmill/tls}
            {{- end }}
            {{- if .Values.users.secretName }}
            - {name: users, mountPath: /etc/ringmill/users}
            {{- end }}
            {{- if .Values.metrics.secretName }}
            - {name: metrics, mountPath: /etc/ringmill/metrics}
            {{- end }}
      volumes:
        - name: chart
          configMap: {name: {{ $name }}}
        # In memory, since it holds the key and a password.
        - name: run
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret:
            secretName: {{ . | quote }}
            items:
              - {key: tls.key, path: tls.key}
              - {key: tls.crt, path: tls.crt}
              - {key: ca.crt, path: ca.crt}
        {{- end }}
        {{- with .Values.users.secretName }}
        - name: users
          secret: {secretName: {{ . | quote }}}
        {{- end }}
        {{- with .Values.metrics.secretName }}
        - name: metrics
          secret: {secretName: {{ . | quote }}}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size | quote }}
