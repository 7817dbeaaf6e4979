# kubectl apply -k deploy. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: turnlog

images:
  - {name: turnlog, newName: registry.example.com/turnlog, newTag: "1"}

resources:
  - kubernetes/services.yaml
  - kubernetes/edge.yaml
  - kubernetes/nats.yaml
  - kubernetes/postgres.yaml
  - kubernetes/network.yaml

patches:
  - path: kubernetes/each-service.yaml
    target: {kind: Deployment, labelSelector: tier=service}

configMapGenerator:
  - {name: edge, files: [edge.conf]}
  - {name: nats, files: [nats/server.conf, nats/cluster.conf]}
