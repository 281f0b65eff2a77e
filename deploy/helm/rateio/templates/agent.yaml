{{- if and .Values.scheduler.enabled .Values.agent.enabled }}
{{- $self := list . "agent" }}
{{- $name := include "rateio.name" $self }}
{{- $agent := .Values.agent }}
{{- $kubelet := clean $agent.kubeletDir }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
---
# The policies in agent-policy.yaml keep each agent's writes to its own node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
{{- if and (hasPrefix "system-" $agent.priorityClassName) (contains "-gke" .Capabilities.KubeVersion.Version) }}
---
# GKE admits a system priority only in a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  hard: {pods: "100000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote $agent.priorityClassName }}]}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "rateio.selectorLabels" $self | nindent 6 }}
  # A node must never have two.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ toJson $agent.maxUnavailable }}}
  template:
    metadata:
      labels:
        {{- merge (include "rateio.labels" $self | fromYaml) $agent.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict) $agent.podAnnotations (include "rateio.scrapeAnnotations" (list . 8403) | fromYaml) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      # The driver names processes as the node does, and MPS daemons must outlive this pod.
      hostPID: true
      priorityClassName: {{ quote $agent.priorityClassName }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      tolerations: {{ toJson $agent.tolerations }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $agent.nodeSelector | toJson }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: rateio.dev/share, operator: In, values: ["true"]}]
              # Its own label, which keeps it on a node that has opted out until the last pod has gone.
              - matchExpressions: [{key: rateio.dev/gpu.model, operator: Exists}]
              {{- range $agent.observe }}
              - matchExpressions: [{key: {{ quote . }}, operator: Exists}]
              {{- end }}
      containers:
        - name: agent
          image: {{ include "rateio.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [rateio]
          args:
            - agent
            - --node=$(NODE_NAME)
            - --metrics=0.0.0.0:8403
            - --host-root=/host
            - {{ printf "--kubelet-dir=%s" $kubelet | quote }}
            - {{ printf "--interval=%s" $agent.interval | quote }}
            - {{ printf "--eviction-grace=%s" ($agent.evictionGrace | default "off") | quote }}
            - --log-format={{ .Values.logFormat }}
            {{- with $agent.driverRoot }}
            - {{ printf "--driver-root=%s" . | quote }}
            {{- end }}
            {{- if $agent.cdi }}
            - --cdi-dir=/var/run/cdi
            - --toolkit-cdi-dir=/host/etc/cdi
            {{- end }}
            {{- range $agent.ignoredXids }}
            - --ignore-xid={{ int . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # It finds the driver itself, and so starts also where there is none.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          ports:
            - {name: metrics, containerPort: 8403}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
          resources: {{ toJson $agent.resources }}
          # For the cards' device files, MIG, the compute mode, and the node's namespaces.
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            # The GPU Operator mounts its driver after this pod may have started.
            - {name: root, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: dev, mountPath: /host/dev}
            - {name: run, mountPath: /run/rateio}
            - {name: device-plugins, mountPath: {{ printf "%s/device-plugins" $kubelet | quote }}}
            - {name: pod-resources, mountPath: {{ printf "%s/pod-resources" $kubelet | quote }}, readOnly: true}
            - {name: plugins-registry, mountPath: {{ printf "%s/plugins_registry" $kubelet | quote }}, readOnly: true}
            {{- if $agent.cdi }}
            - {name: cdi, mountPath: /var/run/cdi}
            {{- end }}
      volumes:
        - {name: root, hostPath: {path: /}}
        - {name: dev, hostPath: {path: /dev}}
        - {name: run, hostPath: {path: /run/rateio, type: DirectoryOrCreate}}
        {{- range list "device-plugins" "pod-resources" "plugins_registry" }}
        - {name: {{ replace "_" "-" . }}, hostPath: {path: {{ printf "%s/%s" $kubelet . | quote }}, type: Directory}}
        {{- end }}
        {{- if $agent.cdi }}
        - {name: cdi, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}
        {{- end }}
{{- end }}
