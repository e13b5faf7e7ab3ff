apiVersion: apps/v1
kind: Deployment
metadata:
  name: crossrank
spec:
  # The autoscaler sets `replicas`. Stated here, it would be reset by every apply.
  selector:
    matchLabels: { app.kubernetes.io/name: crossrank }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: crossrank }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # Otherwise the Service's name gives every pod CROSSRANK_PORT=tcp://..., which is no port.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The pre-stop delay, the drain, and up to 25 seconds for the requests in hand.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: crossrank }
      containers:
        - name: server
          image: registry.example.com/crossrank-server:0.1.0 # the Dockerfile's `server` target
          ports:
            - { name: http, containerPort: 8000 }
          # AWS_ACCESS_KEY_ID and the like, unless the pod has an identity of its own.
          envFrom:
            - secretRef: { name: crossrank-s3, optional: true }
          env:
            - { name: CROSSRANK_MODEL, value: "s3://example-bucket/model" }
            # A worker for each requested core. There is no CPU limit: throttling stalls requests.
            - name: CROSSRANK_WORKERS
              valueFrom:
                resourceFieldRef: { resource: requests.cpu }
            # Kept-alive connections outlive the endpoint. The drain closes each after an answer.
            - { name: CROSSRANK_DRAIN_S, value: "5" }
            - { name: CROSSRANK_FEEDBACK, value: "redis://crossrank-redis:6379" }
            - { name: CROSSRANK_COUNTS_MEMORY_MB, value: "512" }
            # Redis holds the events in memory.
            - { name: CROSSRANK_RETENTION, value: 2d }
            - name: CROSSRANK_API_KEY
              valueFrom:
                secretKeyRef: { name: crossrank, key: api-key, optional: true }
          resources:
            # 1.9 GB a worker under the worst requests, and twice the counts' memory. For a large
            # model, add room for two versions, which are both mapped during an update.
            requests: { cpu: "2", memory: 5Gi }
            limits: { memory: 5Gi }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Proxies learn that a pod is going only some time after it is told to stop.
            preStop:
              exec: { command: [sleep, "10"] }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: counts, mountPath: /dev/shm }
      volumes:
        # Metrics, the encoded side tables, and two copies of each version in service.
        - name: tmp
          emptyDir: { sizeLimit: 8Gi }
        - name: counts
          emptyDir: { medium: Memory, sizeLimit: 1100Mi }
