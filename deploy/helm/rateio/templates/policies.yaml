{{- /*
The API server applies these itself, after every webhook and also while ours is down. They hold in
every namespace, since the scheduler and the agents believe the assignment of any pod.

It converts a pod anew for each policy that it tries, and three times more once the policy matches.
So a call meets only one of them, whose match condition lets nearly all by. That condition cannot
read the namespace, which is why new pods have two.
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
{{- $annotations := "object.metadata.?annotations.orValue({})" }}
{{- $containers := "(dyn(object.spec.containers) + dyn(object.spec).?initContainers.orValue([]))" }}
{{- /* Kubernetes has checked by now that each such request has its limit. */}}
{{- $hasCards := print $containers `.exists(c, c.?resources.?limits.orValue({}).exists(name,
  name.startsWith('rateio.dev/') && c.resources.limits[name] != '0'))` }}
{{- $isPool := "'rateio.dev/pool' in object.metadata.?labels.orValue({})" }}
{{- $isAway := printf "request.namespace != '%s'" .Release.Namespace }}
{{- $poolNamespaces := append .Values.webhook.poolNamespaces .Release.Namespace | toJson }}
{{- /* What is refused. `in` limits a fault to the namespaces that have opted in, or to the others. */}}
{{- $faults := list
  (dict "if" (print $annotations ".exists(key, " $isAssignment ")") "message" $forged)
  (dict "in" "NotIn"
    "if" (print "(" $isAway " || !(" $isPool ")) && (object.spec.schedulerName == 'rateio' || " $hasCards ")")
    "messageExpression" "'the pod asks for Rateio, but its namespace has not opted in: kubectl label namespace ' + request.namespace + ' rateio.dev/share=true'")
  (dict "if" (print "(object.spec.schedulerName != 'rateio' || has(object.spec.nodeName)) && " $hasCards)
    "message" `a pod with rateio.dev limits must be placed by the scheduler "rateio", and cannot set nodeName`)
  (dict "if" (print $isPool " && !(request.namespace in " $poolNamespaces ") && " $hasCards)
    "message" "the label rateio.dev/pool is for the pods of a pool, in a namespace that the chart's webhook.poolNamespaces lists")
  (dict "in" "In" "if" (print $isAway " && !" $containers ".all(c, " $namesNoCards ")")
    "message" (print "NVIDIA_VISIBLE_DEVICES " $unassigned))
  (dict "in" "In" "if" (print $isAway " && " $annotations ".exists(key, key.startsWith('cdi.k8s.io/'))")
    "message" (print "a cdi.k8s.io annotation " $unassigned)) }}
{{- range $name, $operator := dict "new-pods" "In" "new-pods-elsewhere" "NotIn" }}
{{- $conditions := list }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $prefix }}-{{ $name }}
  labels:
    {{- include "rateio.labels" $self | nindent 4 }}
spec:
  matchConstraints:
    namespaceSelector:
      matchExpressions: [{key: rateio.dev/share, operator: {{ $operator }}, values: ["true"]}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  validations:
    {{- range $faults }}
    {{- if eq (.in | default $operator) $operator }}
    {{- $conditions = append $conditions .if }}
    - expression: |-
        {{- printf "!(%s)" .if | nindent 8 }}
      reason: Forbidden
      {{- omit . "if" "in" | toYaml | nindent 6 }}
    {{- end }}
    {{- end }}
  matchConditions:
    - name: breaks-a-rule
      expression: |-
        {{- join " ||\n" $conditions | nindent 8 }}
---
{{- end }}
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
      # A Binding's annotations land on its pod, and from Kubernetes 1.35 its labels too.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE]}
  matchConditions:
    - name: may-break-a-rule
      expression: |-
        request.userInfo.username == '{{ $scheduler }}' ?
          (oldObject == null ? {{ $isPool }} :
            dyn(object).spec.schedulerName != 'rateio' ||
            dyn(object).spec.containers != dyn(oldObject).spec.containers ||
            dyn(object).spec.?initContainers != dyn(oldObject).spec.?initContainers ||
            object.metadata.?labels != oldObject.metadata.?labels) :
        oldObject == null ? has(object.metadata.annotations) || {{ $isPool }} :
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
        oldObject == null ? !({{ $isPool }}) : !variables.isOurs ||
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
{{- range list "new-pods" "new-pods-elsewhere" "changed-pods" "scheduler-nodes" }}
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
