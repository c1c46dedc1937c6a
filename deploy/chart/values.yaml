image:
  # Build it from deploy/image/Dockerfile, and push it where your nodes can pull it.
  repository: localhost/stockade
  # In quotes, if it looks like a number.
  tag: local
  # sha256:..., which then decides.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets, which have to exist in this namespace and in the sandboxes'.
  pullSecrets: []

clusterDomain: cluster.local

# A Secret of your own, in place of the one that a Job generates. docs/guides/kubernetes.md lists its keys.
existingSecret: ""
# Generated if empty. It seals credentials and keys the audit chain. Empty it before you rotate the key.
encryptionKey: ""
adminToken: ""

tls:
  # A kubernetes.io/tls Secret for the API. If empty, a CA and a certificate are generated...
  existingSecret: ""
  # ...for the Service, for localhost, and for these names and addresses.
  names: []
  addresses: []
  # Renews the generated certificates in three upgrades: prepare, switch, finish. See docs/guides/backup.md.
  renewal: ""

database:
  # postgresql://user:password@db.example.com/stockade. If empty, one instance is bundled.
  url: ""
  storage: 10Gi
  storageClass: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  # Each part has these nine. With no constraints of yours, its replicas prefer different nodes.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  pullSecrets: []
  extraEnv: []

server:
  replicas: 2
  serviceType: ClusterIP
  serviceAnnotations: {}
  # For `helm test` and Prometheus, if a certificate of your own does not name RELEASE-server.NAMESPACE.svc.
  url: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  pullSecrets: []
  extraEnv: []

gateway:
  # Each uses one core at most.
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  # HOST:PORT in `sandbox proxy-url`. If empty, the Service's.
  proxyAddress: ""
  # Exposed ports. Lead every name that fits to port 8080 of the gateways' Service.
  portsUrl: http://*.localhost:8080
  # Further ranges that no sandbox may reach, such as load balancers in front of the platform or the API server.
  refusedAddresses: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  pullSecrets: []
  extraEnv: []

# The Job that makes the Secret, and the pod of `helm test`.
jobs:
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  pullSecrets: []
  extraEnv: []

# For the API and the console. The controller must speak HTTPS to the servers, and pass WebSockets and long streams.
ingress:
  # If empty, there is no Ingress.
  host: ""
  className: ""
  # A kubernetes.io/tls Secret. If empty, the controller's own certificate.
  tlsSecret: ""
  annotations: {}

# Single sign-on. docs/guides/sign-on.md explains each key.
signOn:
  people:
    # An OpenID Connect provider, such as https://login.example.com. If empty, people use tokens.
    issuer: ""
    clientId: ""
    # A Secret with the client's secret, under the key `client-secret`. If empty, the client is a public one.
    existingSecret: ""
    # If empty: email, profile, and groups where the provider offers that.
    scopes: []
    nameClaim: email
    groupsClaim: groups
    # The groups that have each role. A person in none of them is refused.
    roles: {admin: [], user: [], auditor: []}
    session: 12h
  # Issuers whose tokens the API takes in place of its own. For this cluster's service accounts:
  # - name: k8s
  #   issuer: https://kubernetes.default.svc.cluster.local
  #   audience: stockade
  #   keys: cluster
  #   rules: [{subject: "system:serviceaccount:agents:runner", user: runner, role: user}]
  workloads: []

# A ServiceMonitor and alert rules for the Prometheus Operator, and a dashboard for Grafana's sidecar.
monitoring:
  enabled: false
  # A Secret with an auditor's token, under the key `token`.
  tokenSecret: ""
  # The key ca.crt, beside the API's certificate. Turn it off for a certificate from a public CA.
  trustsOwnCa: true
  # Those by which your Prometheus selects.
  labels: {}
  dashboardLabels: {grafana_dashboard: "1"}

# PEM: further roots to trust for origins and registries.
extraCa: ""
upstreamProxy:
  url: ""
  bypass: ""
  resolves: false
# Such as 90d. If empty, records are kept for ever.
auditRetention: ""
# Where records are streamed to, by one server at a time. docs/guides/export.md has the details.
export:
  # As JSON lines on that server's standard output, for the cluster's log shipper.
  stdout: false
  otlp:
    # A collector's address for OTLP over HTTP, such as https://collector.example.com:4318.
    url: ""
    # Such as Authorization=Bearer%20abc. They need https, and are kept in a Secret that only the servers read...
    headers: ""
    # ...or in this one of your own, under the key `headers`. Restart the servers when it changes.
    existingSecret: ""

# The most that a sandbox may ask for, and how many a user may have.
ceilings:
  cpu: ""
  memory: ""
  disk: ""
  sandboxes: ""
# Snapshots and forks are kept in the database. Leave half of its disk to the records and its log.
snapshots:
  space: 4Gi
  # For each holder of the role `user`.
  spacePerUser: 2Gi
# The text of a policy that every call also needs.
ceilingPolicy: ""

sandbox:
  # If empty, the platform's own, which has a shell, Python, curl and git.
  defaultImage: ""
  # Patterns, such as registry.example.com/agents/*. If empty, any image.
  permittedImages: []
  # Patterns of images that nodes pull with their own login. Only ENV and WORKDIR of these apply.
  nodeImages: []
  # Pods that each server keeps ready, such as [{size: 2}, {size: 1, memory: 4Gi}]. An entry may have cpu, memory, disk
  # and one of nodeImages as its image. It serves the requests with just those options.
  warmPool: []
  k8s:
    # If empty, RELEASE-sandboxes is made. One of your own has to admit NET_ADMIN, for the sidecar.
    namespace: ""
    # Kata Containers or gVisor, for every sandbox.
    runtimeClassName: ""
    # Make Sandbox objects for the agent-sandbox controller, in place of bare pods.
    agentSandbox: false
    # How long a pod may wait for a node. Raise it where nodes are added on demand.
    schedulingSeconds: 10
    # What the scheduler sets aside for each. The limits are the sandbox's own.
    requests: {millicpu: 50, memoryMi: 128}
    storageClass: ""
    volumeAccess: ReadWriteOnce
    nodeSelector: {}
    tolerations: []
    affinity: {}
    topologySpreadConstraints: []
    priorityClassName: ""
    podLabels: {}
    podAnnotations: {}
    pullSecrets: []

# Admits only a sandbox's pod in the sandboxes' namespace. Without it, whoever takes a server over can take a node.
admissionPolicy:
  enabled: true

networkPolicy:
  enabled: true
