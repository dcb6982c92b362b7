# A StatefulSet, so that each replica keeps the name by which the proxy knows it.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: replica
spec:
  # haproxy.cfg and proxy.yaml name each of them.
  replicas: 2
  serviceName: replicas
  selector:
    matchLabels: { app: pyodide-mcp }
  template:
    metadata:
      labels: { app: pyodide-mcp }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than --drain-timeout and the 60 s that the last saves may take.
      terminationGracePeriodSeconds: 100
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: pyodide-mcp
          args:
            - --sse
            - --streamable
            - --log-format=json
            - --token-file=/etc/pyodide-mcp/tokens
            # The name by which clients reach the proxy.
            - --public-url=https://mcp.example.com
            - --data-dir=/data/{owner}
            # All replicas save their sessions here.
            - --state=s3://example-bucket/sessions
            - --drain-timeout=35
            - --max-sessions=64
            - --max-owner-sessions=16
            - --max-memory=512MiB
          # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and, unless the bucket is Amazon's, AWS_ENDPOINT_URL.
          envFrom:
            - secretRef: { name: bucket }
          ports:
            - { name: http, containerPort: 3020 }
          readinessProbe:
            httpGet: { path: /healthz, port: http }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            failureThreshold: 6
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: cache, mountPath: /cache }
            - { name: data, mountPath: /data }
            - { name: undo, mountPath: /state }
            - { name: tokens, mountPath: /etc/pyodide-mcp, readOnly: true }
      volumes:
        - name: cache
          emptyDir: {}
        # Each replica has its own undo journal. With a volume claim in place of this, it outlasts the pod.
        - name: undo
          emptyDir: {}
        - name: data
          persistentVolumeClaim: { claimName: data }
        - name: tokens
          secret: { secretName: tokens }
---
# A folder for each owner, which every replica must have.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 100Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: replicas
spec:
  clusterIP: None
  # The proxy does its own checks, and a draining replica must keep its name.
  publishNotReadyAddresses: true
  selector: { app: pyodide-mcp }
  ports:
    - { name: http, port: 3020 }
