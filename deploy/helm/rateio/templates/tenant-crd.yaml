{{- if .Values.scheduler.enabled }}
{{- /*
An amount of cards is a number or a quantity. No type covers both 2.5 and "500m", and a schema's own
rules cannot read a field that has none, so the policy below checks the rest.
*/}}
{{- $cards := `x-kubernetes-preserve-unknown-fields: true
minimum: 0
maximum: 9999999
pattern: "^([0-9]{1,7}([.][0-9]{1,3})?|[0-9]{1,10}m)$"` }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenants.rateio.dev
  labels:
    {{- include "rateio.labels" (list . "scheduler") | nindent 4 }}
  annotations:
    # Deleting the definition would delete every Tenant.
    helm.sh/resource-policy: keep
spec:
  group: rateio.dev
  scope: Cluster
  names: {kind: Tenant, listKind: TenantList, plural: tenants, singular: tenant, categories: [rateio]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Guarantee, type: string, jsonPath: .status.guarantee}
        - {name: Limit, type: string, jsonPath: .spec.limit}
        - {name: Used, type: string, jsonPath: .status.used}
        - {name: Borrowed, type: string, jsonPath: .status.borrowed}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Waiting, type: integer, jsonPath: .status.waiting}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Parent, type: string, jsonPath: .spec.parent, priority: 1}
        - {name: Weight, type: integer, jsonPath: .spec.weight, priority: 1}
        - {name: Namespaces, type: string, jsonPath: .spec.namespaces, priority: 1}
        - name: Message
          type: string
          jsonPath: '.status.conditions[?(@.type=="Ready")].message'
          priority: 1
      schema:
        openAPIV3Schema:
          type: object
          description: A team that shares the cluster's cards, with its namespaces and its quota.
          required: [spec]
          x-kubernetes-validations:
            - rule: "!has(self.spec.parent) || self.spec.parent != self.metadata.name"
              message: a tenant cannot be its own parent
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 63}
            spec:
              type: object
              description: Amounts are in cards. A part of a card counts as the larger of its memory and its compute.
              properties:
                namespaces:
                  type: array
                  description: >-
                    Those whose pods it is charged for. Each also needs the label rateio.dev/share=true.
                    Of two tenants that list one namespace, the older has it.
                  maxItems: 1024
                  x-kubernetes-list-type: set
                  items: {type: string, maxLength: 63, pattern: "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
                classes:
                  type: array
                  description: >-
                    Those that its pods may have; all three if left out. A pod that names none is
                    batch if that is permitted, and otherwise the first of these.
                  minItems: 1
                  maxItems: 3
                  x-kubernetes-list-type: set
                  items: {type: string, enum: [online, batch, experiment]}
                parent:
                  type: string
                  description: The tenant whose guarantee and limit this one's are a part of.
                  maxLength: 63
                weight:
                  type: integer
                  description: Its share of the cards that are lent, against its siblings' weights.
                  default: 1
                  minimum: 1
                  maximum: 1000000
                guarantee:
                  description: >-
                    Cards that it can always have, such as 4, 2.5 or 500m.
                    They are lent while idle, and taken back by eviction.
                  {{- $cards | nindent 18 }}
                limit:
                  description: The most cards that it may hold, even in an idle cluster.
                  {{- $cards | nindent 18 }}
                models:
                  type: array
                  description: Guarantees and limits for single card models.
                  maxItems: 64
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    anyOf: [{required: [guarantee]}, {required: [limit]}]
                    properties:
                      name:
                        type: string
                        description: As `rateio status` shows it, such as A100-80GB.
                        minLength: 1
                        maxLength: 100
                      guarantee:
                        description: Cards of this model that it can always have.
                        {{- $cards | nindent 24 }}
                      limit:
                        description: The most cards of this model that it may hold.
                        {{- $cards | nindent 24 }}
            status:
              type: object
              description: Written by the scheduler.
              properties:
                observedGeneration: {type: integer, format: int64, description: Of the spec that is in force.}
                guarantee: {type: string, description: "Cards that it is guaranteed, of all models."}
                used: {type: string, description: Cards that its pods hold.}
                borrowed: {type: string, description: Cards that it holds beyond its guarantee.}
                running: {type: integer, description: Pods that have a place.}
                waiting: {type: integer, description: Pods in the queue.}
                conditions:
                  type: array
                  description: Ready is False, with the reason, while the spec cannot be followed.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "rateio.fullname" . }}-tenants
  labels:
    {{- include "rateio.labels" (list . "policy") | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [rateio.dev], apiVersions: [v1alpha1], resources: [tenants], operations: [CREATE, UPDATE]}
  variables:
    - name: quotas
      expression: "[dyn(object.spec)] + dyn(object.spec).?models.orValue([])"
    - name: areAmounts
      expression: |-
        variables.quotas.all(quota, ['guarantee', 'limit'].all(key,
          !(key in quota) || type(quota[key]) == int || type(quota[key]) == double || type(quota[key]) == string))
  validations:
    - expression: variables.areAmounts
      message: a guarantee or a limit is a number of cards, such as 4 or 2.5; those for one model go under spec.models
    - expression: |-
        !variables.areAmounts || variables.quotas.all(quota, !has(quota.guarantee) || !has(quota.limit) ||
          quantity(string(quota.guarantee)).compareTo(quantity(string(quota.limit))) <= 0)
      message: a guarantee cannot be more than its limit
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "rateio.fullname" . }}-tenants
  labels:
    {{- include "rateio.labels" (list . "policy") | nindent 4 }}
spec:
  policyName: {{ include "rateio.fullname" . }}-tenants
  validationActions: [Deny]
{{- end }}
