# A pod for each team of teams.yaml. Each prints what it was given, and then waits.
apiVersion: v1
kind: Pod
metadata:
  name: embed
  namespace: search
  annotations: {rateio.dev/class: online}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: debian:12-slim
      command: [sh, -c, "env | grep -E 'RATEIO|MPS|NVIDIA'; exec sleep infinity"]
      resources:
        limits: {rateio.dev/gpu: 1, rateio.dev/gpu-memory: 6Gi, rateio.dev/gpu-compute: 40}
---
# This one asks as it would have under HAMi.
apiVersion: v1
kind: Pod
metadata:
  name: train
  namespace: research
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: debian:12-slim
      command: [sh, -c, "env | grep -E 'RATEIO|MPS|NVIDIA'; exec sleep infinity"]
      resources:
        limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 8192}
