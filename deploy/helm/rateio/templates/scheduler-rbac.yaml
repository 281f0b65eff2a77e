{{- if .Values.scheduler.enabled }}
{{- $self := list . "scheduler" }}
{{- $name := include "rateio.name" $self }}
{{- $webhook := include "rateio.name" (list . "webhook") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
---
# RBAC cannot name fields, so policies.yaml narrows the patches of pods and nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
rules:
  # Rateio's scheduler
  - {apiGroups: [""], resources: [pods, nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods/binding, pods/eviction], verbs: [create]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [rateio.dev], resources: [tenants], verbs: [get, list, watch]}
  - {apiGroups: [rateio.dev], resources: [tenants/status], verbs: [patch]}
  # `rateio status`, run in this pod
  - {apiGroups: [""], resources: [events], verbs: [list]}
  # The webhook, for its caBundle
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $webhook }}]
    verbs: [get, list, watch, patch]
  # kube-scheduler. The stock role would also let it delete pods and take the default scheduler's Lease.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces, services, replicationcontrollers], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch, update]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, devicetaintrules, resourceslices], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/binding, resourceclaims/status], verbs: [update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
rules:
  # A create cannot be limited by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [rateio], verbs: [get, update]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $webhook }}], verbs: [get, list, watch, patch]}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: {{ $name }}
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
---
# Whoever has the role `view` across the cluster may also read Tenants.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "rateio.name" (list . "view") }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [rateio.dev], resources: [tenants], verbs: [get, list, watch]}
{{- end }}
