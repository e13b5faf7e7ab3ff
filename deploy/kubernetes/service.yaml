apiVersion: v1
kind: Service
metadata:
  name: crossrank
spec:
  selector: { app.kubernetes.io/name: crossrank }
  ports:
    - { name: http, port: 80, targetPort: http }
