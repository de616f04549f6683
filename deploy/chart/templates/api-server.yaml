{{- $labels := include "headrace.labels" (list . "api-server") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-api-server
  labels: {{- $labels | nindent 4 }}
spec:
  # The leader and the workers meet at one API server. Tasks carry on while it is replaced.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      {{- include "headrace.restart" . | nindent 6 }}
    spec:
      {{- include "headrace.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: api-server
          args: [headrace, api-server, --host, 0.0.0.0, --port, "8080"]
          {{- include "headrace.container" . | nindent 10 }}
          {{- include "headrace.settings" . | nindent 10 }}
          resources: {{ toJson .Values.apiServer.resources }}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            tcpSocket: {port: http}
            periodSeconds: 2
          volumeMounts:
            - {name: home, mountPath: /var/lib/headrace}
      volumes:
        {{- if .Values.apiServer.storage.size }}
        - {name: home, persistentVolumeClaim: {claimName: {{ .Release.Name }}-api-server}}
        {{- else }}
        - {name: home, emptyDir: {}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-api-server
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- if .Values.apiServer.storage.size }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}-api-server
  labels: {{- $labels | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.apiServer.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.apiServer.storage.size }}}
{{- end }}
