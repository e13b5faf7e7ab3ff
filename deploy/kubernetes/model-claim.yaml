# The model directory: training writes to it, and every replica follows its CURRENT.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: crossrank-model
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 20Gi }
