{{- $gateway := list . "gateway" }}
{{ include "stockade.deployment" $gateway }}
      automountServiceAccountToken: false
      containers:
        - {{- include "stockade.process" $gateway | nindent 10 }}
          readinessProbe: {tcpSocket: {port: 8081}, periodSeconds: 1, failureThreshold: 2}
          livenessProbe: {tcpSocket: {port: 3128}, initialDelaySeconds: 60, periodSeconds: 20}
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
                    {{- range list "gateway.crt" "gateway.key" "server.crt" }}
                    - {key: {{ . }}, path: {{ . }}}
                    {{- end }}
              - secret: {name: {{ include "stockade.secret" . }}, optional: true, items: [{key: gateway-pairs.pem, path: gateway-pairs.pem}]}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-gateway
spec:
  selector: {{ include "stockade.labels" $gateway }}
  sessionAffinity: ClientIP  # So that a sandbox finds its connections to origins again.
  ports:
    - {name: sidecars, port: 7443}
    - {name: proxy, port: 3128}
    - {name: visitors, port: 8080}
---
{{ include "stockade.headless" $gateway }}
