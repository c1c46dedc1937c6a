{{- $name := .Release.Name }}
{{- $domain := include "stockade.domain" . }}
{{- if not .Values.existingSecret }}
{{- $data := deepCopy ((lookup "v1" "Secret" .Release.Namespace $name).data | default dict) }}
{{- if and $data.key .Values.encryptionKey (ne $data.key (b64enc .Values.encryptionKey)) }}
{{- fail "encryptionKey differs from the key that this install's data is sealed with; leave it empty to keep that one" }}
{{- end }}
{{- range $key, $given := dict "key" .Values.encryptionKey "admin-token" .Values.adminToken "database-password" "" }}
{{- $_ := set $data $key (b64enc $given | default (get $data $key) | default (randAlphaNum 48 | b64enc)) }}
{{- end }}
{{- $bundled := printf "postgresql://stockade:%s@%s-database.%s/postgres?sslmode=verify-ca&sslrootcert=/etc/stockade/secrets/database.crt" (get $data "database-password" | b64dec) $name $domain }}
{{- $_ := set $data "database-url" (.Values.database.url | default $bundled | b64enc) }}
{{- range $part := list "server" "gateway" "database" }}
{{- if not (get $data (printf "%s.crt" $part)) }}
{{- $made := genSelfSignedCertWithKey $part nil nil 3650 (genPrivateKey "ecdsa") }}
{{- $_ := set $data (printf "%s.crt" $part) (b64enc $made.Cert) }}
{{- $_ := set $data (printf "%s.key" $part) (b64enc $made.Key) }}
{{- end }}
{{- end }}
{{- if not (get $data "ca.crt") }}
{{- $made := genCAWithKey "Stockade API" 3650 (genPrivateKey "ecdsa") }}
{{- $_ := set $data "ca.crt" (b64enc $made.Cert) }}
{{- $_ := set $data "ca.key" (b64enc $made.Key) }}
{{- end }}
{{- $service := printf "%s-server" $name }}
{{- $names := concat (list "localhost" $service (printf "%s.%s" $service .Release.Namespace) (printf "%s.%s.svc" $service .Release.Namespace) (printf "%s.%s" $service $domain)) .Values.tls.names }}
{{- $addresses := concat (list "127.0.0.1" "::1") .Values.tls.addresses }}
{{- $wanted := concat $names $addresses | join " " | b64enc }}
{{- if ne (get $data "api-names") $wanted }}
{{- $made := genSignedCertWithKey $service $addresses $names 3650 (buildCustomCert (get $data "ca.crt") (get $data "ca.key")) (genPrivateKey "ecdsa") }}
{{- $data = merge (dict "api.crt" (b64enc $made.Cert) "api.key" (b64enc $made.Key) "api-names" $wanted) $data }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/resource-policy: keep  # As the database's volume is kept, which is of no use without the key.
data: {{ toJson $data }}
{{- end }}
---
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
