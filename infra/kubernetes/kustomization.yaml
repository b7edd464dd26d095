# Requires an existing Kafka, ClickHouse, MLflow, KEDA and Secret: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [stages.yaml, scaling.yaml, support.yaml]
patches:
  - { path: pod.yaml, target: { kind: Deployment } }
images:
  - { name: surtitle, newName: surtitle, newTag: 0.1.0 }
configMapGenerator:
  - name: surtitle
    literals:
      - SURTITLE_BROKER=kafka:9092
      - SURTITLE_MLFLOW_URL=http://mlflow:5000
