{{- $server := list . "server" }}
{{ include "stockade.deployment" $server }}
      serviceAccountName: {{ .Release.Name }}-server
      containers:
        - {{- include "stockade.process" $server | nindent 10 }}
          ports: [{name: api, containerPort: 8443}]
          # It listens only while it has the database. It waits for that itself, so no probe restarts it then.
          readinessProbe: {tcpSocket: {port: api}, periodSeconds: 1, failureThreshold: 2}
      volumes:
        - {name: config, configMap: {name: {{ include "stockade.config" . }}}}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: secrets
          projected:
            defaultMode: 0440
            sources:
              - secret:
                  name: {{ include "stockade.secret" . }}
                  items:
                    {{- range list "key" "admin-token" "database-url" "server.crt" "server.key" "gateway.crt" }}
                    - {key: {{ . }}, path: {{ . }}}
                    {{- end }}
                    {{- if not .Values.database.url }}
                    - {key: database.crt, path: database.crt}
                    {{- end }}
              - secret: {name: {{ include "stockade.secret" . }}, optional: true, items: [{key: next-key, path: next-key}]}
              - secret:
                  name: {{ .Values.tls.existingSecret | default (include "stockade.secret" .) }}
                  items:
                    {{- range list "crt" "key" }}
                    - {key: {{ empty $.Values.tls.existingSecret | ternary "api" "tls" }}.{{ . }}, path: api.{{ . }}}
                    {{- end }}
              {{- with .Values.signOn.people.existingSecret }}
              - secret: {name: {{ quote . }}, items: [{key: client-secret, path: client-secret}]}
              {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-server
  labels: {{ include "stockade.labels" $server }}
  annotations: {{ toJson .Values.server.serviceAnnotations }}
spec:
  type: {{ .Values.server.serviceType }}
  selector: {{ include "stockade.labels" $server }}
  ports: [{name: api, port: 8443, appProtocol: https}]
---
{{ include "stockade.headless" $server }}
