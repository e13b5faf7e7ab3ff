# Where every replica keeps and reads feedback. For a Redis of your own, leave this file out and
# give its address in deployment.yaml.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: crossrank-redis
spec:
  serviceName: crossrank-redis
  selector:
    matchLabels: { app.kubernetes.io/name: crossrank-redis }
  template:
    metadata:
      labels: { app.kubernetes.io/name: crossrank-redis }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: redis
          image: docker.io/library/redis:7.2
          # When it is full it refuses events, which clients send again, and drops none that it has.
          args: [--appendonly, "yes", --maxmemory, 3gb, --maxmemory-policy, noeviction]
          ports:
            - { name: redis, containerPort: 6379 }
          resources:
            requests: { cpu: 250m, memory: 4Gi }
            limits: { memory: 4Gi }
          readinessProbe:
            exec: { command: [redis-cli, -e, ping] }
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: crossrank-redis
spec:
  selector: { app.kubernetes.io/name: crossrank-redis }
  ports:
    - { name: redis, port: 6379, targetPort: redis }
---
# It has no password, so only the servers, and jobs that run `crossrank join`, may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: crossrank-redis
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: crossrank-redis }
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - { key: app.kubernetes.io/name, operator: In, values: [crossrank, crossrank-join] }
      ports:
        - { port: redis }
