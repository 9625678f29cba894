# For "explain -f". The annotation's key is a near miss.
apiVersion: v1
kind: Service
metadata:
  name: next
  namespace: shop
  annotations:
    ipvs-proxy.io/weights: pod:web-canary=20%
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
