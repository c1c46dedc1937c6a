{{- $monitoring := .Values.monitoring }}
{{- $job := printf "%s-server" .Release.Name }}
{{- if $monitoring.enabled }}
{{- $token := required "metrics need a token: put that of `stockade token create prometheus --role auditor` in a Secret, and name it in monitoring.tokenSecret" $monitoring.tokenSecret }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson $monitoring.labels }}
spec:
  selector: {matchLabels: {{ include "stockade.labels" (list . "server") }}}
  endpoints:
    - port: api
      scheme: https
      authorization: {credentials: {name: {{ quote $token }}, key: token}}
      tlsConfig:
        serverName: {{ (include "stockade.url" . | urlParse).hostname | quote }}
        {{- if $monitoring.trustsOwnCa }}
        ca: {secret: {name: {{ .Values.tls.existingSecret | default (include "stockade.secret" .) | quote }}, key: ca.crt}}
        {{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson $monitoring.labels }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "OURS" (printf "namespace=%q, job=%q" .Release.Namespace $job) | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  labels: {{ toJson $monitoring.dashboardLabels }}
data:
  stockade-{{ .Release.Namespace }}-{{ .Release.Name }}.json: {{ .Files.Get "files/dashboard.yaml" | replace "OURS" (printf "namespace=%q, job=%q" .Release.Namespace $job) | replace "INSTALL" (printf "%s/%s" .Release.Namespace .Release.Name) | fromYaml | toJson | quote }}
{{- end }}
