# The proxies share no state: each computes the same replica for an owner.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: proxy
spec:
  replicas: 2
  selector:
    matchLabels: { app: pyodide-mcp-proxy }
  template:
    metadata:
      labels: { app: pyodide-mcp-proxy }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: haproxy
          image: haproxy:lts
          env:
            - { name: LISTEN, value: "0.0.0.0:8080" }
            - { name: REPLICA_0, value: "replica-0.replicas.pyodide-mcp.svc.cluster.local:3020" }
            - { name: REPLICA_1, value: "replica-1.replicas.pyodide-mcp.svc.cluster.local:3020" }
          ports:
            - { name: http, containerPort: 8080 }
          readinessProbe:
            tcpSocket: { port: http }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /usr/local/etc/haproxy, readOnly: true }
      volumes:
        - name: config
          configMap: { name: proxy }
---
# Point your ingress, with TLS, at this.
apiVersion: v1
kind: Service
metadata:
  name: pyodide-mcp
spec:
  selector: { app: pyodide-mcp-proxy }
  ports:
    - { name: http, port: 80, targetPort: http }
