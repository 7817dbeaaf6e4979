apiVersion: apps/v1
kind: Deployment
metadata: {name: each}
spec:
  strategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  template:
    metadata: {labels: {tier: service}}
    spec:
      # Longer than the gateway's preStop and TURNLOG_DRAIN_SECONDS together.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {tier: service}}
          matchLabelKeys: [app]
      volumes: [{name: tmp, emptyDir: {}}]
      containers:
        - name: turnlog
          image: turnlog
          command: [turnlog, serve, app.py, --host, 0.0.0.0, --port, "8000"]
          ports: [{name: http, containerPort: 8000}]
          envFrom: [{secretRef: {name: app, optional: true}}]
          env:
            - name: NATS_PASSWORD
              valueFrom: {secretKeyRef: {name: turnlog, key: NATS_PASSWORD}}
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: turnlog, key: POSTGRES_PASSWORD}}
            - name: TURNLOG_NATS_URL
              value: "nats://turnlog:$(NATS_PASSWORD)@nats-0.nats:4222,\
                nats://turnlog:$(NATS_PASSWORD)@nats-1.nats:4222,\
                nats://turnlog:$(NATS_PASSWORD)@nats-2.nats:4222"
            - name: TURNLOG_DATABASE_URL
              value: postgresql://turnlog:$(POSTGRES_PASSWORD)@postgres:5432/turnlog
            - {name: TURNLOG_REPLICAS, value: "3"}
          startupProbe:
            {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 60}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 5, timeoutSeconds: 3}
          # Patient, since killing a dispatcher leaves the outcome of its calls unknown.
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          resources: {requests: {cpu: 250m, memory: 384Mi}, limits: {memory: 2Gi}}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
