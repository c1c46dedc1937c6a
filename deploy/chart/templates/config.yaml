{{- $k8s := .Values.sandbox.k8s }}
{{- $platform := list }}
{{- range list "server" "server-pods" "gateway" "gateway-pods" "database" "database-pods" }}
{{- $platform = append $platform (printf "%s-%s.%s." $.Release.Name . (include "stockade.domain" $)) }}
{{- end }}
{{- $pool := list }}
{{- range $entry := .Values.sandbox.warmPool }}
{{- $texts := dict }}
{{- range $name, $value := $entry }}{{ $_ := set $texts $name (toJson $value | trimAll "\"") }}{{ end }}
{{- $pool = append $pool $texts }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "stockade.config" . }}
data:
  extra-ca.pem: {{ .Values.extraCa | toJson }}
  {{- $signOn := dict "workloads" .Values.signOn.workloads }}
  {{- with .Values.signOn.people }}
  {{- if .issuer }}
  {{- if not .clientId }}{{ fail "signOn.people needs clientId, which the provider gives you" }}{{ end }}
  {{- if not (or .roles.admin .roles.user .roles.auditor) }}{{ fail "nobody could log in; name a group in signOn.people.roles" }}{{ end }}
  {{- $people := omit . "existingSecret" }}
  {{- if .existingSecret }}{{ $_ := set $people "clientSecretFile" "/etc/stockade/secrets/client-secret" }}{{ end }}
  {{- $_ := set $signOn "people" $people }}
  {{- else if or .clientId .existingSecret }}
  {{- fail "signOn.people needs issuer, the provider's URL" }}
  {{- end }}
  {{- end }}
  sign-on.yaml: {{ toPrettyJson $signOn | toJson }}
  cluster.json: |
    {
      "release": {{ include "stockade.image" . | toJson }},
      "servers": {{ index $platform 1 | toJson }},
      "gateway": {{ index $platform 2 | toJson }},
      "platform": {{ toJson $platform }},
      "refused": {{ toJson .Values.gateway.refusedAddresses }},
      "proxy_address": {{ .Values.gateway.proxyAddress | default (printf "%s:3128" (index $platform 2 | trimSuffix ".")) | toJson }},
      "ports_url": {{ toJson .Values.gateway.portsUrl }},
      "ceiling": {{ toJson .Values.ceilingPolicy }},
      "snapshot_space": {{ toJson .Values.snapshots.space }},
      "warm_pool": {{ toJson $pool }},
      "placement": {
        "namespace": {{ include "stockade.sandboxes" . | toJson }},
        "install": {{ toJson .Release.Name }},
        "platform_image": {{ include "stockade.image" . | toJson }},
        "platform_pull_policy": {{ toJson .Values.image.pullPolicy }},
        "pull_secrets": {{ concat .Values.image.pullSecrets $k8s.pullSecrets | uniq | toJson }},
        "default_image": {{ .Values.sandbox.defaultImage | default (include "stockade.image" .) | toJson }},
        "permitted_images": {{ toJson .Values.sandbox.permittedImages }},
        "node_images": {{ toJson .Values.sandbox.nodeImages }},
        "runtime_class": {{ toJson $k8s.runtimeClassName }},
        "uses_sandbox_objects": {{ $k8s.agentSandbox }},
        "storage_class": {{ toJson $k8s.storageClass }},
        "volume_access": {{ toJson $k8s.volumeAccess }},
        "scheduling_seconds": {{ int $k8s.schedulingSeconds }},
        "requested_millicpu": {{ int $k8s.requests.millicpu }},
        "requested_memory": {{ mul $k8s.requests.memoryMi 1048576 }},
        "node_selector": {{ toJson $k8s.nodeSelector }},
        "tolerations": {{ toJson $k8s.tolerations }},
        "affinity": {{ toJson $k8s.affinity }},
        "topology_spread": {{ toJson $k8s.topologySpreadConstraints }},
        "priority_class": {{ toJson $k8s.priorityClassName }},
        "labels": {{ toJson $k8s.podLabels }},
        "annotations": {{ toJson $k8s.podAnnotations }}
      }
    }
