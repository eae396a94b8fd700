# Where clients start.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ringmill.name" . }}
  labels: {{- include "ringmill.labels" . | nindent 4 }}
spec:
  selector: {{- include "ringmill.selector" . | nindent 4 }}
  ports:
    - {name: client, port: 9092, targetPort: client}
---
# Gives each pod its host name.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "ringmill.name" . }}-headless
  labels: {{- include "ringmill.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # No node is ready before it has reached the controllers.
  publishNotReadyAddresses: true
  selector: {{- include "ringmill.selector" . | nindent 4 }}
  ports:
    - {name: client, port: 9092, targetPort: client}
    - {name: controller, port: 9093, targetPort: controller}
    - {name: internal, port: 9094, targetPort: internal}
    - {name: http, port: 9404, targetPort: http}
