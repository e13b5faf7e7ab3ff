apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: crossrank
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: crossrank }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    # At half load, either of two replicas can take over the other's requests.
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 50 }
