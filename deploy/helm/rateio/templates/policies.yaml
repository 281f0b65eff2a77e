{{- /*
The API server applies these itself, after every webhook and also while ours is down. They hold in
every namespace, since the scheduler and the agents believe the assignment of any pod.

It converts a pod anew for each policy that it tries, so there is one for each occasion, and the one
for updates lets nearly all of them by at its match condition.
*/}}
{{- if .Values.scheduler.enabled }}
{{- $self := list . "policy" }}
{{- $prefix := include "rateio.fullname" . }}
{{- $scheduler := include "rateio.user" (list . "scheduler") }}
{{- $isAssignment := "key in ['rateio.dev/cards', 'rateio.dev/turn'] || key.startsWith('rateio.dev/env-')" }}
{{- $forged := "only Rateio's scheduler writes the annotations rateio.dev/cards, rateio.dev/turn and rateio.dev/env-*" }}
{{- $hasOptedIn := "dyn(namespaceObject).metadata.?labels[?'rateio.dev/share'].orValue('') == 'true'" }}
{{- /* Elsewhere monitors, drivers and our own agent reach for cards, and rightly. */}}
{{- $isTenants := printf "%s && request.namespace != '%s'" $hasOptedIn .Release.Namespace }}
{{- $namesNoCards := `c.?env.orValue([]).all(e, e.name != 'NVIDIA_VISIBLE_DEVICES' || (has(e.valueFrom) ?
  e.valueFrom.?fieldRef.?fieldPath.orValue('').startsWith("metadata.annotations['rateio.dev/env-") :
  e.?value.orValue('') in ['', 'void', 'none']))` }}
{{- $unassigned := "would give a container cards that it was not assigned; ask for rateio.dev/gpu instead" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $prefix }}-new-pods
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  variables:
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: containers, expression: "dyn(object.spec.containers + object.spec.?initContainers.orValue([]))"}
    # Kubernetes has checked by now that each such request has its limit.
    - name: hasCards
      expression: |-
        variables.containers.exists(c, c.?resources.?limits.orValue({}).exists(name,
          name.startsWith('rateio.dev/') && c.resources.limits[name] != '0'))
    - {name: isPool, expression: "'rateio.dev/pool' in object.metadata.?labels.orValue({})"}
    - {name: isTenants, expression: {{ quote $isTenants }}}
  validations:
    - expression: "!variables.annotations.exists(key, {{ $isAssignment }})"
      reason: Forbidden
      message: {{ $forged }}
    - expression: |-
        !(variables.hasCards || object.spec.schedulerName == 'rateio') ||
        (variables.isPool && request.namespace == '{{ .Release.Namespace }}') ||
        {{ $hasOptedIn }}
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
    - expression: |-
        !variables.isTenants || variables.containers.all(c,
          {{- $namesNoCards | nindent 10 }})
      reason: Forbidden
      message: NVIDIA_VISIBLE_DEVICES {{ $unassigned }}
    - expression: "!variables.isTenants || !variables.annotations.exists(key, key.startsWith('cdi.k8s.io/'))"
      reason: Forbidden
      message: a cdi.k8s.io annotation {{ $unassigned }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $prefix }}-changed-pods
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status, pods/ephemeralcontainers], operations: [UPDATE]}
      # A Binding's annotations land on its pod.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE]}
  matchConditions:
    - name: may-break-a-rule
      expression: |-
        request.userInfo.username == '{{ $scheduler }}' ?
          oldObject != null && (dyn(object).spec.schedulerName != 'rateio' ||
            dyn(object).spec.containers != dyn(oldObject).spec.containers ||
            dyn(object).spec.?initContainers != dyn(oldObject).spec.?initContainers ||
            object.metadata.?labels != oldObject.metadata.?labels) :
        oldObject == null ? has(object.metadata.annotations) :
          object.metadata.?annotations != oldObject.metadata.?annotations ||
          object.metadata.?labels != oldObject.metadata.?labels ||
          dyn(object).spec.?ephemeralContainers != dyn(oldObject).spec.?ephemeralContainers
  variables:
    - {name: now, expression: "object.metadata.?annotations.orValue({})"}
    - {name: before, expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"}
    - {name: written, expression: "variables.now.filter(key, variables.before[?key] != variables.now[?key])"}
    - name: changed
      expression: >-
        (variables.written + variables.before.filter(key, !(key in variables.now)))
        .filter(key, key.startsWith('rateio.dev/'))
    - {name: isOurs, expression: "oldObject != null && dyn(oldObject).spec.schedulerName == 'rateio'"}
    - {name: isTenants, expression: {{ quote $isTenants }}}
  validations:
    - expression: request.userInfo.username != '{{ $scheduler }}'
      reason: Forbidden
      message: Rateio's scheduler may change only its own pods, and not their containers or labels
    - expression: "!variables.changed.exists(key, {{ $isAssignment }})"
      reason: Forbidden
      message: {{ $forged }}
    - expression: "!variables.isOurs || size(variables.changed) == 0"
      reason: Forbidden
      messageExpression: >-
        'the annotation ' + variables.changed[0] + ' is fixed once the pod exists; change it in the template, or make a new pod'
    - expression: >-
        !variables.isOurs ||
        object.metadata.?labels[?'rateio.dev/pool'] == oldObject.metadata.?labels[?'rateio.dev/pool']
      reason: Forbidden
      message: the label rateio.dev/pool decides who is billed, and is fixed once the pod exists
    - expression: |-
        oldObject == null || !variables.isTenants || dyn(object).spec.?ephemeralContainers.orValue([]).all(c,
          dyn(oldObject).spec.?ephemeralContainers.orValue([]).exists(old, old.name == c.name) ||
          {{- $namesNoCards | nindent 10 }})
      reason: Forbidden
      message: NVIDIA_VISIBLE_DEVICES {{ $unassigned }}
    - expression: "!variables.written.exists(key, key.startsWith('cdi.k8s.io/')) || !variables.isTenants"
      reason: Forbidden
      message: a cdi.k8s.io annotation {{ $unassigned }}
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
{{- range list "new-pods" "changed-pods" "scheduler-nodes" }}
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
