# One server: runs go on while it is away, and its rows can be rebuilt.
apiVersion: v1
kind: Service
metadata: {name: postgres}
spec:
  clusterIP: None
  selector: {app: postgres}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: postgres}
spec:
  serviceName: postgres
  selector: {matchLabels: {app: postgres}}
  template:
    metadata: {labels: {app: postgres}}
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      volumes: [{name: shm, emptyDir: {medium: Memory}}]
      containers:
        - name: postgres
          image: postgres:17
          env:
            - {name: POSTGRES_USER, value: turnlog}
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: turnlog, key: POSTGRES_PASSWORD}}
            # The volume's root belongs to root, and may hold lost+found.
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
          readinessProbe:
            exec: {command: [pg_isready, --host, 127.0.0.1, --port, "5432", --username, turnlog]}
            timeoutSeconds: 5
          resources: {requests: {cpu: 500m, memory: 1Gi}}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: shm, mountPath: /dev/shm}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}
