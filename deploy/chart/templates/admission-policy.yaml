{{- if .Values.admissionPolicy.enabled }}
{{- $k8s := .Values.sandbox.k8s }}
{{- $name := include "stockade.global" . }}
{{- $isServer := printf "request.userInfo.username == 'system:serviceaccount:%s:%s-server'" .Release.Namespace .Release.Name }}
# Whoever takes a server over gets sandboxes, and no node. drivers/kubernetes/manifest.py makes this shape.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  {{- if and $k8s.namespace (not $k8s.agentSandbox) }}
  # A namespace of yours may hold other pods. With agent-sandbox, its controller makes what a server asks for.
  matchConditions: [{name: is-a-server, expression: {{ quote $isServer }}}]
  {{- end }}
  variables:
    - {name: pod, expression: dyn(object.spec)}
    - {name: all, expression: "variables.pod.containers + variables.pod.?initContainers.orValue([])"}
    - {name: sidecars, expression: "variables.all.filter(c, c.name == 'supervisor')"}
    - {name: others, expression: "variables.all.filter(c, c.name != 'supervisor')"}
  validations:
    - message: a sandbox's pod has a sidecar that starts first, one agent's container, and at most a copier
      expression: >-
        variables.all.map(c, string(c.name)) in [['sandbox', 'supervisor'], ['sandbox', 'supervisor', 'writable']]
        && size(variables.pod.containers) == 1
    - message: a sandbox's pod shares no namespace with its node, and no processes between its containers
      expression: >-
        ['hostNetwork', 'hostPID', 'hostIPC', 'shareProcessNamespace'].all(k, !(k in variables.pod) || !variables.pod[k])
    - message: a sandbox's pod gets no service account's token, and no devices
      expression: >-
        variables.pod.?automountServiceAccountToken.orValue(true) == false && !has(variables.pod.resourceClaims)
    - message: a sandbox's pod is placed by the scheduler, with the chart's runtime class, priority class and node selector
      expression: >-
        !has(variables.pod.nodeName) && variables.pod.?runtimeClassName.orValue('') == {{ toJson $k8s.runtimeClassName }}
        {{- with $k8s.priorityClassName }}
        && variables.pod.?priorityClassName.orValue('') == {{ toJson . }}
        {{- else }}
        && !variables.pod.?priorityClassName.orValue('').startsWith('system-')
        {{- end }}
        {{- range $label, $value := $k8s.nodeSelector }}
        && variables.pod.?nodeSelector[?{{ toJson $label }}] == optional.of({{ toJson $value }})
        {{- end }}
    - message: a sandbox's pod has its install's label, and no annotation that sets up its runtime or its network
      expression: >-
        object.metadata.?labels[?'stockade/install'].orValue('') == {{ toJson .Release.Name }}
        && object.metadata.?annotations.orValue({}).all(k,
          {{- range $key, $value := $k8s.podAnnotations }}
          k == {{ toJson $key }} && object.metadata.annotations[k] == {{ toJson $value }} ||
          {{- end }}
          !k.matches('apparmor|^io[.]katacontainers[.]|^io[.]kubernetes[.]cri|^dev[.]gvisor[.]flag|^cdi[.]k8s[.]io|cni[.]cncf[.]io|^cni[.]projectcalico'))
    - message: a sandbox's pod has the runtime's seccomp profile, and one sysctl
      expression: >-
        variables.pod.securityContext.all(k, k in ['seccompProfile', 'sysctls'])
        && variables.pod.securityContext.?seccompProfile.?type.orValue('') == 'RuntimeDefault'
        && variables.pod.securityContext.?sysctls.orValue([]).all(s, s.name == 'net.ipv4.ip_unprivileged_port_start')
    - message: a sandbox's volumes are emptyDirs, claims that a server made, and its own secret
      expression: >-
        variables.pod.?volumes.orValue([]).all(v, has(v.emptyDir)
          || has(v.persistentVolumeClaim) && v.persistentVolumeClaim.claimName.startsWith('volume-')
          || has(v.secret) && v.secret.secretName == object.metadata.name && v.secret.secretName.startsWith('sandbox-'))
    - message: a sandbox's container has no port, probe or device, and reads no other secret
      expression: >-
        variables.all.all(c,
          ['ports', 'envFrom', 'volumeDevices', 'livenessProbe', 'readinessProbe', 'startupProbe'].all(k, !(k in c))
          && c.?env.orValue([]).all(e, !has(e.valueFrom) || has(e.valueFrom.fieldRef)
            || e.valueFrom.?secretKeyRef.?name.orValue('') == object.metadata.name && object.metadata.name.startsWith('sandbox-')))
    - message: a sandbox's container is not privileged, gains no privilege, and has a read-only image
      expression: >-
        variables.all.all(c, has(c.securityContext)
          && c.securityContext.all(k, k in ['runAsUser', 'runAsGroup', 'runAsNonRoot', 'allowPrivilegeEscalation', 'readOnlyRootFilesystem', 'capabilities'])
          && c.securityContext.?allowPrivilegeEscalation.orValue(true) == false
          && c.securityContext.?readOnlyRootFilesystem.orValue(false) == true
          && 'ALL' in c.securityContext.?capabilities.?drop.orValue([]))
    - message: an agent runs as uid 1000, with no capability and no hook
      expression: >-
        variables.others.all(c, c.securityContext.?runAsUser.orValue(0) == 1000 && c.securityContext.?runAsGroup.orValue(0) == 1000
          && !has(c.securityContext.capabilities.add) && !has(c.lifecycle))
    # Any tag, since the servers of the release before make pods until an upgrade has ended.
    - message: the sidecar runs Stockade's own program, from the chart's repository, with its five capabilities
      expression: >-
        variables.sidecars.all(c,
          c.image.matches({{ printf "^%s(:[\\w.-]+)?(@sha256:\\w+)?$" (regexQuoteMeta .Values.image.repository) | toJson }})
          && c.command.map(w, string(w)).join(' ').matches('^/opt/stockade/bin/python -m stockade[.a-z]*[.]sidecar$') && !has(c.args)
          && !has(c.workingDir) && c.terminationMessagePath == '/dev/termination-log'
          && c.env.all(e, e.name in ['STOCKADE_SIDECAR', 'STOCKADE_CREDENTIAL', 'POD_ADDRESSES'])
          && c.volumeMounts.all(m, m.mountPath.matches('^/pod(/[a-z0-9-]+)+$'))
          && !has(c.lifecycle.preStop) && c.lifecycle.postStart.exec.command == ['/usr/local/lib/stockade/busybox', 'sh', '-c',
            'until test -e /pod/harness/ready; do /usr/local/lib/stockade/busybox sleep 0.02; done']
          && c.securityContext.capabilities.add.all(a, a in ['NET_ADMIN', 'NET_RAW', 'CHOWN', 'SETUID', 'SETGID']))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-server
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets, persistentvolumeclaims]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CONNECT], resources: [pods/exec]}
  matchConditions: [{name: is-a-server, expression: {{ quote $isServer }}}]
  variables: [{name: it, expression: dyn(object)}]
  validations:
    - message: a server runs commands only in an agent's container
      expression: request.operation != 'CONNECT' || variables.it.?container.orValue('') == 'sandbox'
    - message: a server makes no secret that Kubernetes would fill with a token
      expression: request.resource.resource != 'secrets' || variables.it.type == 'kubernetes.io/dockerconfigjson'
    - message: a server's claim does not pick a volume that exists
      expression: >-
        request.resource.resource != 'persistentvolumeclaims' || !has(variables.it.spec.volumeName) && !has(variables.it.spec.selector)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-warm-pool
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}]
  matchConditions: [{name: is-a-server, expression: {{ quote $isServer }}}]
  variables:
    - {name: old, expression: dyn(oldObject.metadata)}
    - {name: new, expression: dyn(object.metadata)}
    - {name: had, expression: "variables.old.?annotations.orValue({})"}
    - {name: gets, expression: "variables.new.?annotations.orValue({})"}
  validations:
    - message: a server changes only a pod that waits in a warm pool of its install
      expression: >-
        variables.old.?labels[?'stockade/install'].orValue('') == {{ toJson .Release.Name }}
        && 'stockade/made-ahead-by' in variables.had && !('stockade/owner' in variables.had)
    - message: a server changes nothing of a pod but its owner
      expression: >-
        object.spec == oldObject.spec
        && ['labels', 'finalizers', 'ownerReferences'].all(k, variables.new[?k] == variables.old[?k])
        && variables.had.all(k, k in variables.gets)
        && variables.gets.all(k, k == 'stockade/owner' || k in variables.had && variables.had[k] == variables.gets[k])
{{- range list "pods" "server" "warm-pool" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-{{ . }}
spec:
  policyName: {{ $name }}-{{ . }}
  validationActions: [Deny]
  matchResources:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ include "stockade.sandboxes" $ | quote }}}}
{{- end }}
{{- end }}
