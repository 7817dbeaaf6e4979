# No pod takes a connection that is not listed here.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed}
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: edge}
spec:
  podSelector: {matchLabels: {app: edge}}
  ingress: [{ports: [{port: 8080}]}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: services}
spec:
  podSelector: {matchLabels: {tier: service}}
  ingress:
    - ports: [{port: 8000}]
      from:
        - podSelector: {matchLabels: {app: edge}}
        # For /metrics.
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: nats}
spec:
  podSelector: {matchLabels: {app: nats}}
  ingress:
    - ports: [{port: 4222}]
      from: [{podSelector: {matchLabels: {tier: service}}}]
    - ports: [{port: 6222}]
      from: [{podSelector: {matchLabels: {app: nats}}}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: postgres}
spec:
  podSelector: {matchLabels: {app: postgres}}
  ingress:
    - ports: [{port: 5432}]
      from: [{podSelector: {matchLabels: {tier: service}}}]
