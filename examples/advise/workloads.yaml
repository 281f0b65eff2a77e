# What the made-up cluster of export.py runs today: each pod has whole cards.
apiVersion: v1
kind: Namespace
metadata: {name: retail}
---
apiVersion: v1
kind: Namespace
metadata: {name: media}
---
apiVersion: v1
kind: Namespace
metadata: {name: science}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: embed, namespace: retail}
spec:
  replicas: 3
  selector: {matchLabels: {app: embed}}
  template:
    metadata: {labels: {app: embed}}
    spec: {containers: [{name: main, image: embed, resources: {limits: {nvidia.com/gpu: 1}}}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: chat, namespace: retail}
spec:
  replicas: 1
  selector: {matchLabels: {app: chat}}
  template:
    metadata: {labels: {app: chat}}
    spec: {containers: [{name: main, image: chat, resources: {limits: {nvidia.com/gpu: 1}}}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: rerank, namespace: media}
spec:
  replicas: 1
  selector: {matchLabels: {app: rerank}}
  template:
    metadata: {labels: {app: rerank}}
    spec: {containers: [{name: main, image: rerank, resources: {limits: {nvidia.com/gpu: 1}}}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: vision, namespace: media}
spec:
  replicas: 2
  selector: {matchLabels: {app: vision}}
  template:
    metadata: {labels: {app: vision}}
    spec: {containers: [{name: main, image: vision, resources: {limits: {nvidia.com/gpu: 1}}}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ocr, namespace: media}
spec:
  replicas: 1
  selector: {matchLabels: {app: ocr}}
  template:
    metadata: {labels: {app: ocr}}
    spec: {containers: [{name: main, image: ocr, resources: {limits: {nvidia.com/gpu: 1}}}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: notebook-ana, namespace: science}
spec:
  replicas: 1
  selector: {matchLabels: {app: notebook-ana}}
  template:
    metadata: {labels: {app: notebook-ana}}
    spec: {containers: [{name: main, image: notebook, resources: {limits: {nvidia.com/gpu: 1}}}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: notebook-bo, namespace: science}
spec:
  replicas: 1
  selector: {matchLabels: {app: notebook-bo}}
  template:
    metadata: {labels: {app: notebook-bo}}
    spec: {containers: [{name: main, image: notebook, resources: {limits: {nvidia.com/gpu: 1}}}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: notebook-cy, namespace: science}
spec:
  replicas: 1
  selector: {matchLabels: {app: notebook-cy}}
  template:
    metadata: {labels: {app: notebook-cy}}
    spec: {containers: [{name: main, image: notebook, resources: {limits: {nvidia.com/gpu: 1}}}]}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: reindex, namespace: retail}
spec:
  schedule: 0 2 * * *
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: reindex, resources: {limits: {nvidia.com/gpu: 1}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: science}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: 2}}}]
