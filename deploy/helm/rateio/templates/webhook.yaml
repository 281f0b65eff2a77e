{{- if .Values.scheduler.enabled }}
{{- $self := list . "webhook" }}
{{- $name := include "rateio.name" $self }}
{{- $brief := min 3 .Values.webhook.timeoutSeconds }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  selector:
    {{- include "rateio.selectorLabels" (list . "scheduler") | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: webhook}
---
# The scheduler fills it. It is made here so that the scheduler needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
type: Opaque
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
  annotations:
    # The webhook watches this object, and gives these to GPU pods.
    rateio.dev/pod-defaults: {{ pick .Values.webhook "runtimeClassName" "tolerations" | toJson | quote }}
webhooks:
  - name: gpu-pods.rateio.dev
    {{- include "rateio.webhookEntry" (list . "/pods") | nindent 4 }}
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
    namespaceSelector:
      matchLabels: {rateio.dev/share: "true"}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/ephemeralcontainers], operations: [UPDATE]}
    matchConditions:
      - name: asks-for-a-gpu
        expression: |-
          (oldObject == null || oldObject.spec.schedulerName == 'rateio') &&
          {{- include "rateio.asksForGpu" "object" | nindent 10 }}
  # The pool's pods need no label on the release's namespace, which Helm could not give it.
  - name: pool-pods.rateio.dev
    {{- include "rateio.webhookEntry" (list . "/pods") | nindent 4 }}
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: [{{ quote .Release.Namespace }}]}
        - {key: rateio.dev/share, operator: NotIn, values: ["true"]}
    objectSelector:
      matchExpressions: [{key: rateio.dev/pool, operator: Exists}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: asks-for-our-cards
        expression: |-
          object.spec.containers.exists(c, c.?resources.?limits.orValue({}).exists(name, name.startsWith('rateio.dev/')))
  - name: other-pods.rateio.dev
    {{- include "rateio.webhookEntry" (list . "/pods") | nindent 4 }}
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded
    timeoutSeconds: {{ $brief }}
    namespaceSelector:
      matchLabels: {rateio.dev/share: "true"}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      # One expression, since the API server evaluates every condition of a list.
      - name: asks-for-the-queue-and-no-gpu
        expression: |-
          {{- include "rateio.asksForQueue" "object" | nindent 10 }} &&
          !{{ include "rateio.asksForGpu" "object" | indent 10 | trim }}
  # A pod's manifest that is applied again would undo the rewriting, which Kubernetes refuses.
  - name: reapplied-pods.rateio.dev
    {{- include "rateio.webhookEntry" (list . "/pods") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: {{ $brief }}
    namespaceSelector:
      matchLabels: {rateio.dev/share: "true"}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
    matchConditions:
      - name: undoes-the-rewriting
        expression: |-
          oldObject.spec.schedulerName == 'rateio' && (
            object.spec.schedulerName != 'rateio' ||
            object.spec.containers != oldObject.spec.containers ||
            object.spec.?initContainers != oldObject.spec.?initContainers ||
            object.spec.?tolerations != oldObject.spec.?tolerations)
{{- if .Values.webhook.checkWorkloads }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
webhooks:
  {{- $workloads := dict "name" "workloads" "path" "spec.template" "rules" (dict "apps" (list "deployments" "statefulsets" "daemonsets") "batch" (list "jobs")) }}
  {{- $cronjobs := dict "name" "cronjobs" "path" "spec.jobTemplate.spec.template" "rules" (dict "batch" (list "cronjobs")) }}
  {{- range list $workloads $cronjobs }}
  - name: {{ .name }}.rateio.dev
    {{- include "rateio.webhookEntry" (list $ "/workloads") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: {{ $brief }}
    namespaceSelector:
      matchLabels: {rateio.dev/share: "true"}
    rules:
      {{- range $group, $resources := .rules }}
      - {apiGroups: [{{ $group }}], apiVersions: [v1], resources: {{ toJson $resources }}, operations: [CREATE, UPDATE]}
      {{- end }}
    matchConditions:
      # A workload can always be scaled, paused and deleted.
      - name: has-a-new-template
        expression: oldObject == null || object.{{ .path }} != oldObject.{{ .path }}
      - name: is-for-rateio
        expression: |-
          {{- include "rateio.asksForGpu" (print "object." .path) | nindent 10 }} ||
          {{- include "rateio.asksForQueue" (print "object." .path) | nindent 10 }}
  {{- end }}
{{- end }}
{{- if .Values.webhook.kaiPriorityClasses }}
{{- range $class, $value := dict "train" 50 "build-preemptible" 75 "build" 100 "inference" 125 }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $class }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
value: {{ $value }}
description: For manifests that were written for KAI.
{{- end }}
{{- end }}
{{- end }}
