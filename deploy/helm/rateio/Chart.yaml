apiVersion: v2
name: rateio
description: Lets teams share a cluster's GPUs, with fractions, quotas and queues
type: application
version: 0.1.0
appVersion: 0.1.0
# ValidatingAdmissionPolicy and a webhook's matchConditions are stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [gpu, scheduler, mig, mps, inference]
