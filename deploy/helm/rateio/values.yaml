# Installing changes nothing until a node and a namespace have the label rateio.dev/share=true.

image:
  # The image built from deploy/Dockerfile. Give it your registry's host, unless the nodes already
  # hold it under this name.
  repository: rateio
  # Empty for the chart's appVersion.
  tag: ""
  # "sha256:...". It takes the tag's place.
  digest: ""
  pullPolicy: IfNotPresent
# For every pod of the chart, as in [{name: my-registry}].
imagePullSecrets: []
# "text" or "json".
logFormat: text

scheduler:
  # The scheduler, the webhook, the policies and the Tenant resource. A cluster can have one release
  # with these; turn them off in a release that only adds a pool.
  enabled: true
  # One leads, and all serve the webhook. With none ready, no GPU pod can be created.
  replicas: 2
  # The scheduler's config file. A change restarts its pods. The defaults are:
  #   isolation:             # what is tried, in order, for a pod that names none
  #     online: [mig, mps]
  #     batch: [mps, mig]
  #     experiment: [time-slice, mig]
  #   min_run: 5min          # before a pod may be evicted; at least 1s, and "off" evicts nothing
  #   patience: 10min        # before room is kept for a large pod that borrows; or "off"
  #   bind_timeout: 2min     # for a pod or a whole gang to be bound once it has a place; 1s to 5min
  #   max_grace: 10min       # the longest that an evicted pod gets to stop
  #   impossible: refuse     # "admit" lets in a pod that no present node could take
  config: {}
  # Calls a second to the API server, and how many at once, for each of the pod's two containers.
  apiQps: 50
  apiBurst: 100
  # For a cluster whose pods have IPv6 addresses first.
  ipv6: false
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  podLabels: {}
  # On OpenShift, which assigns users, set runAsUser and runAsGroup to null.
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}

# The stock kube-scheduler that runs beside Rateio's and applies Kubernetes' own filters.
kubeScheduler:
  # Rateio's image holds kube-scheduler 1.34, which suits an API server of 1.34 or 1.35. For another
  # version, name Kubernetes' own kube-scheduler image and the tag of your cluster, such as v1.32.4.
  image:
    repository: ""
    tag: ""
  verbosity: 1
  resources:
    requests: {cpu: 100m, memory: 256Mi}

webhook:
  # The API server must be able to reach the scheduler's pods on this port. Private GKE clusters
  # allow only 443 and 10250 unless a firewall rule is added.
  port: 8443
  # Such as https://127.0.0.1:8443, for a scheduler that runs outside the cluster. It takes the
  # Service's place, and the certificate is issued for its host.
  url: ""
  # For a GPU pod. Calls about anything else wait 3 seconds at most, and then go ahead without.
  timeoutSeconds: 10
  # Given to each GPU pod that names none. Set it where NVIDIA's runtime is not the nodes' default,
  # as on k3s, to "nvidia".
  runtimeClassName: ""
  # Added to each GPU pod. Clouds taint GPU nodes with this key, and Kubernetes tolerates it only for
  # a pod that asks for nvidia.com/gpu, which a rewritten pod no longer does.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  # Whether the pod templates of Deployments, StatefulSets, DaemonSets, Jobs and CronJobs are checked
  # when they are applied. Their pods are checked either way.
  checkWorkloads: true
  # Namespaces besides the release's own whose pods may have the label rateio.dev/pool. The cards of
  # such a pod are billed to the pool's tenants, and not to the namespace.
  poolNamespaces: []
  # Creates KAI's PriorityClasses (train, build-preemptible, build and inference), which its
  # manifests name and which go when KAI is uninstalled.
  kaiPriorityClasses: false

# A privileged pod on each node that has opted in; see docs/agent.md. It needs scheduler.enabled.
agent:
  enabled: true
  # It also runs on nodes that have any of these labels, and there only serves metrics. They are the
  # GPU Operator's, Node Feature Discovery's, GKE's, EKS's, Karpenter's and AKS's.
  observe:
    - nvidia.com/gpu.present
    - feature.node.kubernetes.io/pci-10de.present
    - feature.node.kubernetes.io/pci-0302_10de.present
    - cloud.google.com/gke-accelerator
    - k8s.amazonaws.com/accelerator
    - karpenter.k8s.aws/instance-gpu-name
    - kubernetes.azure.com/accelerator
  # The driver's folder on the nodes. Empty tries /run/nvidia/driver (the GPU Operator),
  # /home/kubernetes/bin/nvidia (GKE), /usr/local/nvidia and / (EKS, AKS and a distribution's package).
  driverRoot: ""
  kubeletDir: /var/lib/kubelet
  # Gives containers their cards through CDI, which the nodes' runtime must have on. Without it they
  # get them through NVIDIA_VISIBLE_DEVICES and NVIDIA's runtime.
  cdi: false
  # Between readings of the cards, from 50ms to 1min.
  interval: 5s
  # How long a pod may be over its memory before it is evicted. "off" only warns.
  evictionGrace: 1min
  # Xid errors that leave a card healthy, besides those of applications.
  ignoredXids: []
  # During an upgrade. A node starts no GPU container while its agent is away.
  maxUnavailable: 10%
  resources:
    requests: {cpu: 20m, memory: 128Mi}
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations:
    - operator: Exists
  podAnnotations: {}
  podLabels: {}

metrics:
  # The prometheus.io/scrape, port and path annotations on the chart's pods.
  annotations: true
  # Needs the Prometheus Operator.
  podMonitor:
    enabled: false
    interval: 30s
    # Those that your Prometheus selects PodMonitors by.
    labels: {}

# Replicas of `rateio serve`. docs/pool-on-kubernetes.md describes them.
pool:
  enabled: false
  # Unless they are autoscaled. With one, a rollout is an outage.
  replicas: 2
  # Each replica's part of a card. Turned off, it serves on the CPU, or on whole cards that
  # `resources` asks of another plugin.
  gpu:
    enabled: true
    # With neither this nor `compute`, the whole card.
    memory: 8Gi
    # Percent of the card's compute; 0 sets none aside.
    compute: 0
    # As the annotations rateio.dev/isolation and rateio.dev/gpu-model.
    isolation: ""
    model: ""
  # rateio.yaml, without `state` and `listen`. With no `tenants`, whoever reaches the Service may use
  # every model. A change is reloaded, or rolled out if it needs a restart.
  config:
    loading: {cache_size: 5GiB}
  # Secrets to mount. A key is then file:/etc/rateio/secrets/SECRET/KEY.
  secrets: []
  # For the server, such as HF_TOKEN.
  env: []
  models:
    # Whether the volume or the bucket is a Triton repository. If not, `config` names files in it.
    repository: true
    # Any volume, such as {persistentVolumeClaim: {claimName: models}}. It is mounted at /models.
    volume: {}
    subPath: ""
    # Or a bucket, which each replica copies to /models/current.
    s3:
      bucket: ""
      prefix: ""
      # Empty for Amazon's.
      endpoint: ""
      region: ""
      # As rclone calls it, such as Minio or Ceph.
      provider: ""
      # With AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Without one, the pod's own identity is used.
      secret: ""
      # Between syncs. With 0 there is only the one at the start.
      intervalSeconds: 60
      # For rclone, such as RCLONE_BWLIMIT.
      env: []
      resources:
        requests: {cpu: 10m, memory: 128Mi}
  # Each replica's ledger, audit log, downloads and graph cache.
  state:
    # Otherwise they go with the pod.
    persistent: true
    size: 10Gi
    storageClassName: ""
  # One more `rateio serve` in front of the replicas. It checks the keys, holds the queue, and keeps
  # one quota and one ledger for them all. The pool's Service then leads to it.
  gateway:
    enabled: false
    # The repository's models that clients may ask for, beside those under `config.models`.
    models: []
    # Its `key` is what the gateway shows to the replicas. With none the chart makes one, which
    # `helm template` cannot keep from one run to the next.
    secret: ""
    # More settings of each model's `upstream`, such as max_concurrency.
    upstream: {}
    state:
      persistent: true
      size: 5Gi
      storageClassName: ""
    resources:
      requests: {cpu: "1", memory: 1Gi}
    nodeSelector: {}
    tolerations: []
    affinity: {}
    podAnnotations: {}
    podLabels: {}
  autoscaling:
    # "hpa" needs an adapter that serves rateio_scaling_load as a pod's metric, and "keda" needs KEDA.
    kind: none
    minReplicas: 2
    maxReplicas: 8
    # The average of rateio_scaling_load to keep to. At 1 a replica is full.
    target: 0.7
    # An HPA's. A new replica takes a while to load its models and to show its load.
    behavior:
      scaleUp:
        policies: [{type: Percent, value: 100, periodSeconds: 60}]
      scaleDown:
        stabilizationWindowSeconds: 300
        policies: [{type: Percent, value: 25, periodSeconds: 60}]
    keda:
      prometheus: ""
      # More of the Prometheus scaler's settings, such as authModes, and its credentials.
      metadata: {}
      authenticationRef: {}
  # A replica that is told to stop serves this much longer, while Services and proxies drop it.
  drainDelaySeconds: 10
  # That, and then the longest request.
  terminationGracePeriodSeconds: 120
  # Of the disruption budget.
  maxUnavailable: 1
  # "::" on a cluster with only IPv6.
  address: 0.0.0.0
  service:
    type: ClusterIP
    annotations: {}
  # Such as eks.amazonaws.com/role-arn, for the bucket.
  serviceAccountAnnotations: {}
  # On the CPU, set limits too: the server sizes its lanes and its budget by them.
  resources:
    requests: {cpu: "1", memory: 2Gi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  podLabels: {}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
