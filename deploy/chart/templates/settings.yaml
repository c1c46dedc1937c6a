{{- $name := .Release.Name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-settings
data:
  STOCKADE_EXTRA_CA: {{ empty .Values.extraCa | ternary "" "/etc/stockade/config/extra-ca.pem" | b64enc | quote }}
  STOCKADE_AUDIT_RETENTION: {{ .Values.auditRetention | b64enc | quote }}
  STOCKADE_UPSTREAM_PROXY: {{ .Values.upstreamProxy.url | b64enc | quote }}
  STOCKADE_UPSTREAM_BYPASS: {{ .Values.upstreamProxy.bypass | b64enc | quote }}
  STOCKADE_UPSTREAM_RESOLVES: {{ .Values.upstreamProxy.resolves | toString | b64enc | quote }}
  {{- range $what, $most := .Values.ceilings }}
  STOCKADE_MAX_{{ upper $what }}: {{ toJson $most | trimAll "\"" | b64enc | quote }}
  {{- end }}
{{- with .Values.export.otlp }}
{{- if and .headers .existingSecret }}
{{- fail "export.otlp has both headers and existingSecret; keep one" }}
{{- else if and (or .headers .existingSecret) (not (hasPrefix "https://" .url)) }}
{{- fail "the headers of export.otlp are secrets; give export.otlp.url an https:// URL" }}
{{- else if .headers }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-export
data:
  headers: {{ b64enc .headers | quote }}
{{- end }}
{{- end }}
