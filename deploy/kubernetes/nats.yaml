apiVersion: v1
kind: Service
metadata: {name: nats}
spec:
  clusterIP: None
  # The nodes have to find each other to become ready.
  publishNotReadyAddresses: true
  selector: {app: nats}
  ports: [{name: client, port: 4222}, {name: cluster, port: 6222}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: nats, labels: {app: nats}}
spec:
  serviceName: nats
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: nats}}
  template:
    metadata: {labels: {app: nats}}
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: nats}}
      volumes: [{name: config, configMap: {name: nats}}]
      containers:
        - name: nats
          # A cluster of 2.10 loses records when it runs out of room.
          image: nats:2.15.1-alpine
          command: [nats-server, --config, /etc/turnlog/cluster.conf]
          ports: [{name: monitor, containerPort: 8222}]
          env:
            - name: NATS_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: turnlog, key: NATS_PASSWORD}}
            - {name: NATS_PASSWORD, value: '"$(PASSWORD)"'}
            - name: NATS_ROUTES
              value: >-
                ["nats://route:$(PASSWORD)@nats-0.nats:6222",
                "nats://route:$(PASSWORD)@nats-1.nats:6222",
                "nats://route:$(PASSWORD)@nats-2.nats:6222"]
            # Below the volume's size, so that a write is refused before the disk is full.
            - {name: NATS_STORE_SIZE, value: 80GB}
          # Passes once this node's streams have caught up, so a rolling update waits for that.
          startupProbe:
            {httpGet: {path: /healthz, port: monitor}, timeoutSeconds: 5, failureThreshold: 180}
          readinessProbe:
            {httpGet: {path: "/healthz?js-server-only=true", port: monitor}, timeoutSeconds: 5}
          # Not /healthz: a full disk fails that, and the node must not start before it has room.
          livenessProbe:
            httpGet: {path: /varz, port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {requests: {cpu: 500m, memory: 1Gi}}
          volumeMounts:
            - {name: config, mountPath: /etc/turnlog}
            - {name: store-2-15, mountPath: /data}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
  volumeClaimTemplates:
    # Replicas can diverge while versions are mixed. Kubernetes refuses a change of this name, so
    # with the version in it, no `apply` rolls a cluster over to another. See docs/deploy.md.
    - metadata: {name: store-2-15}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: nats}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: nats}}
