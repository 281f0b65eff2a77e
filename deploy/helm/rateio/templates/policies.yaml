{{- /* The API server applies these itself, after every webhook and also while ours is down. */}}
{{- if .Values.scheduler.enabled }}
{{- $self := list . "policy" }}
{{- $prefix := include "rateio.fullname" . }}
{{- $scheduler := include "rateio.user" (list . "scheduler") }}
{{- $isAssignment := "(key in ['rateio.dev/cards', 'rateio.dev/turn'] || key.startsWith('rateio.dev/env-'))" }}
# In every namespace, since the scheduler and the agents believe the assignment of any pod.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $prefix }}-assignments
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/binding, bindings], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
  matchConditions:
    - name: is-not-the-scheduler
      expression: request.userInfo.username != '{{ $scheduler }}'
  variables:
    - name: now
      expression: object.metadata.?annotations.orValue({})
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: changed
      expression: |-
        variables.now.filter(key, key.startsWith('rateio.dev/') && variables.before[?key] != variables.now[?key]) +
        variables.before.filter(key, key.startsWith('rateio.dev/') && !(key in variables.now))
    - name: isOurs
      expression: oldObject != null && dyn(oldObject).spec.schedulerName == 'rateio'
  validations:
    - expression: "!variables.changed.exists(key, {{ $isAssignment }})"
      reason: Forbidden
      message: only Rateio's scheduler writes the annotations rateio.dev/cards, rateio.dev/turn and rateio.dev/env-*
    - expression: "!variables.isOurs || size(variables.changed) == 0"
      reason: Forbidden
      messageExpression: >-
        'the annotation ' + variables.changed[0] + ' is fixed once the pod exists; change it in the template, or make a new pod'
    - expression: >-
        !variables.isOurs ||
        object.metadata.?labels[?'rateio.dev/pool'] == oldObject.metadata.?labels[?'rateio.dev/pool']
      reason: Forbidden
      message: the label rateio.dev/pool decides who is billed, and is fixed once the pod exists
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $prefix }}-requests
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  variables:
    # Kubernetes has checked by now that each such request has its limit.
    - name: hasCards
      expression: |-
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
          dyn(c.resources).?limits.orValue({}).exists(name, name.startsWith('rateio.dev/') && dyn(c.resources).limits[name] != '0'))
    - name: isOurs
      expression: variables.hasCards || object.spec.schedulerName == 'rateio'
    - name: isPool
      expression: "'rateio.dev/pool' in object.metadata.?labels.orValue({})"
  validations:
    - expression: |-
        !variables.isOurs || (variables.isPool && request.namespace == '{{ .Release.Namespace }}') ||
        (has(namespaceObject.metadata.labels) && 'rateio.dev/share' in namespaceObject.metadata.labels &&
          namespaceObject.metadata.labels['rateio.dev/share'] == 'true')
      reason: Forbidden
      messageExpression: >-
        'the pod asks for Rateio, but its namespace has not opted in: kubectl label namespace ' +
        request.namespace + ' rateio.dev/share=true'
    - expression: "!variables.hasCards || (object.spec.schedulerName == 'rateio' && !has(object.spec.nodeName))"
      reason: Forbidden
      message: a pod with rateio.dev limits must be placed by the scheduler "rateio", and cannot set nodeName
    - expression: >-
        !variables.hasCards || !variables.isPool ||
        request.namespace in {{ append .Values.webhook.poolNamespaces .Release.Namespace | toJson }}
      reason: Forbidden
      message: the label rateio.dev/pool is for the pods of a pool, in a namespace that the chart's webhook.poolNamespaces lists
---
# Only in namespaces that have opted in: elsewhere, monitors and drivers set this variable.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $prefix }}-devices
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {rateio.dev/share: "true"}
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote .Release.Namespace }}]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status, pods/ephemeralcontainers], operations: [UPDATE]}
  variables:
    - name: added
      expression: |-
        oldObject == null ? dyn(object.spec.containers + object.spec.?initContainers.orValue([])) :
        dyn(object.spec.?ephemeralContainers.orValue([]).filter(c,
          !oldObject.spec.?ephemeralContainers.orValue([]).exists(old, old.name == c.name)))
  validations:
    - expression: |-
        variables.added.all(c, c.?env.orValue([]).all(e, e.name != 'NVIDIA_VISIBLE_DEVICES' || (has(e.valueFrom) ?
          e.valueFrom.?fieldRef.?fieldPath.orValue('').startsWith("metadata.annotations['rateio.dev/env-") :
          e.?value.orValue('') in ['', 'void', 'none'])))
      reason: Forbidden
      message: NVIDIA_VISIBLE_DEVICES would give a container cards that it was not assigned; ask for rateio.dev/gpu instead
    - expression: |-
        object.metadata.?annotations.orValue({}).all(key, !key.startsWith('cdi.k8s.io/') ||
          (oldObject != null && oldObject.metadata.?annotations[?key] == object.metadata.?annotations[?key]))
      reason: Forbidden
      message: a cdi.k8s.io annotation could give a container cards that it was not assigned; ask for rateio.dev/gpu instead
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $prefix }}-scheduler-pods
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: is-the-scheduler
      expression: request.userInfo.username == '{{ $scheduler }}'
  validations:
    - expression: |-
        object.spec.schedulerName == 'rateio' &&
        object.spec.containers == oldObject.spec.containers &&
        object.spec.?initContainers == oldObject.spec.?initContainers &&
        object.metadata.?labels == oldObject.metadata.?labels
      reason: Forbidden
      message: Rateio's scheduler may change only its own pods, and not their containers or labels
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $prefix }}-scheduler-nodes
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: is-the-scheduler
      expression: request.userInfo.username == '{{ $scheduler }}'
  variables:
    - {name: now, expression: "object.metadata.?annotations.orValue({})"}
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
    - expression: |-
        object.spec == oldObject.spec && object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences &&
        [variables.now, variables.before].all(keys, keys.all(key,
          key == 'rateio.dev/mig-wanted' || variables.now[?key] == variables.before[?key]))
      reason: Forbidden
      message: Rateio's scheduler may change only a node's annotation rateio.dev/mig-wanted
{{- range list "assignments" "requests" "devices" "scheduler-pods" "scheduler-nodes" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $prefix }}-{{ . }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  policyName: {{ $prefix }}-{{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
