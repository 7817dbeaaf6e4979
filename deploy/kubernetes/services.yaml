# What sets the five services apart. each-service.yaml has the rest.
apiVersion: apps/v1
kind: Deployment
metadata: {name: gateway, labels: {tier: service}}
spec:
  replicas: 2
  selector: {matchLabels: {app: gateway}}
  template:
    metadata: {labels: {app: gateway}}
    spec:
      containers:
        - name: turnlog
          args: [--only, gateway]
          env:
            - name: TURNLOG_SECRET
              valueFrom: {secretKeyRef: {name: turnlog, key: TURNLOG_SECRET}}
          # Requests keep coming until every node has heard that this pod is going.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ingest, labels: {tier: service}}
spec:
  replicas: 2
  selector: {matchLabels: {app: ingest}}
  template:
    metadata: {labels: {app: ingest}}
    spec:
      containers:
        - name: turnlog
          args: [--only, ingest]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dispatcher, labels: {tier: service}}
spec:
  replicas: 2
  selector: {matchLabels: {app: dispatcher}}
  template:
    metadata: {labels: {app: dispatcher}}
    spec:
      containers:
        - name: turnlog
          args: [--only, dispatcher]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: approvals, labels: {tier: service}}
spec:
  replicas: 2
  selector: {matchLabels: {app: approvals}}
  template:
    metadata: {labels: {app: approvals}}
    spec:
      containers:
        - name: turnlog
          args: [--only, approvals]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: projector, labels: {tier: service}}
spec:
  replicas: 2
  selector: {matchLabels: {app: projector}}
  template:
    metadata: {labels: {app: projector}}
    spec:
      containers:
        - name: turnlog
          args: [--only, projector]
---
apiVersion: v1
kind: Service
metadata: {name: gateway}
spec:
  selector: {app: gateway}
  ports: [{port: 8000}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: services}
spec:
  maxUnavailable: 1
  # Or a pod that cannot start could not be moved either.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {tier: service}}
