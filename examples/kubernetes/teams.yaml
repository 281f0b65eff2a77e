# Two teams, each with a namespace that has opted in, and half a card that it can always get back.
apiVersion: v1
kind: Namespace
metadata:
  name: search
  labels: {rateio.dev/share: "true"}
---
apiVersion: v1
kind: Namespace
metadata:
  name: research
  labels: {rateio.dev/share: "true"}
---
apiVersion: rateio.dev/v1alpha1
kind: Tenant
metadata:
  name: search
spec:
  namespaces: [search]
  guarantee: 0.5
---
apiVersion: rateio.dev/v1alpha1
kind: Tenant
metadata:
  name: research
spec:
  namespaces: [research]
  classes: [batch, experiment]
  guarantee: 0.5
  limit: 2
