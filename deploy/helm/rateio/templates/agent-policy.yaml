{{- if .Values.scheduler.enabled }}
{{- $name := include "rateio.name" (list . "agent") }}
# RBAC lets an agent patch every node. Its token names the node that its pod runs on.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "rateio.labels" (list . "policy") | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == '{{ include "rateio.user" (list . "agent") }}'
  variables:
    - name: annotations
      expression: "[object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})]"
    - name: labels
      expression: "[object.metadata.?labels.orValue({}), oldObject.metadata.?labels.orValue({})]"
  validations:
    - expression: >-
        object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      reason: Forbidden
      message: Rateio's agent may change only the node that it runs on
    - expression: |-
        object.spec == oldObject.spec && object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences &&
        variables.annotations.all(keys, keys.all(key, key in ['rateio.dev/inventory', 'rateio.dev/gpu-labels'] ||
          variables.annotations[0][?key] == variables.annotations[1][?key])) &&
        variables.labels.all(keys, keys.all(key, key.startsWith('nvidia.com/') || key.startsWith('rateio.dev/gpu') ||
          variables.labels[0][?key] == variables.labels[1][?key]))
      reason: Forbidden
      message: Rateio's agent may change only the annotations rateio.dev/inventory and rateio.dev/gpu-labels, and the labels nvidia.com/* and rateio.dev/gpu*
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "rateio.labels" (list . "policy") | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
# So that the next policy, which is costly, need look at nobody else's evictions.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-eviction-label
  labels:
    {{- include "rateio.labels" (list . "policy") | nindent 4 }}
spec:
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: rateio.dev/evicted-by, operator: NotIn, values: [agent]}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
  validations:
    - expression: request.userInfo.username != '{{ include "rateio.user" (list . "agent") }}'
      reason: Forbidden
      message: Rateio's agent may evict only with the label rateio.dev/evicted-by=agent
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-eviction-label
  labels:
    {{- include "rateio.labels" (list . "policy") | nindent 4 }}
spec:
  policyName: {{ $name }}-eviction-label
  validationActions: [Deny]
---
# An Eviction does not name its pod's node, so each pod of its namespace is a parameter.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-evictions
  labels:
    {{- include "rateio.labels" (list . "policy") | nindent 4 }}
spec:
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    objectSelector:
      matchLabels: {rateio.dev/evicted-by: agent}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
  matchConditions:
    - name: is-an-agent-and-this-pod
      expression: >-
        request.userInfo.username == '{{ include "rateio.user" (list . "agent") }}' &&
        params.metadata.name == request.name
  validations:
    - expression: >-
        params.spec.schedulerName == 'rateio' && params.spec.?nodeName.orValue('') in
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      reason: Forbidden
      message: Rateio's agent may evict only Rateio's pods on the node that it runs on
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-evictions
  labels:
    {{- include "rateio.labels" (list . "policy") | nindent 4 }}
spec:
  policyName: {{ $name }}-evictions
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
{{- end }}
