# kubectl apply -k deploy. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pyodide-mcp
resources:
  - replicas.yaml
  - proxy.yaml
configMapGenerator:
  - name: proxy
    files:
      - haproxy.cfg
images:
  # The image that you built from the Dockerfile.
  - name: pyodide-mcp
    newName: registry.example.com/pyodide-mcp
    newTag: 0.1.0
