# A stage commits a record's offset only after its utterance ends, so a healthy stage has non-zero
# consumer lag: about 100 audio records per speaker. Each lagThreshold includes that baseline.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: { name: surtitle-asr }
spec:
  scaleTargetRef: { name: surtitle-asr }
  pollingInterval: 10
  minReplicaCount: 1
  maxReplicaCount: 12
  triggers:
    - type: kafka
      metadata: { bootstrapServers: "kafka:9092", consumerGroup: surtitle.asr, lagThreshold: "2000", offsetResetPolicy: earliest }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: { name: surtitle-translation }
spec:
  scaleTargetRef: { name: surtitle-translation }
  pollingInterval: 10
  minReplicaCount: 1
  maxReplicaCount: 12
  triggers:
    - type: kafka
      metadata: { bootstrapServers: "kafka:9092", consumerGroup: surtitle.translation, lagThreshold: "500", offsetResetPolicy: earliest }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: { name: surtitle-alignment }
spec:
  scaleTargetRef: { name: surtitle-alignment }
  pollingInterval: 10
  minReplicaCount: 1
  maxReplicaCount: 6
  triggers:
    - type: kafka
      metadata: { bootstrapServers: "kafka:9092", consumerGroup: surtitle.alignment, lagThreshold: "60", offsetResetPolicy: earliest }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: { name: surtitle-subtitles }
spec:
  scaleTargetRef: { name: surtitle-subtitles }
  pollingInterval: 10
  minReplicaCount: 1
  maxReplicaCount: 6
  triggers:
    - type: kafka
      metadata: { bootstrapServers: "kafka:9092", consumerGroup: surtitle.subtitles, lagThreshold: "3000", offsetResetPolicy: earliest }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: { name: surtitle-fillers }
spec:
  scaleTargetRef: { name: surtitle-fillers }
  pollingInterval: 10
  minReplicaCount: 1
  maxReplicaCount: 4
  triggers:
    - type: kafka
      metadata: { bootstrapServers: "kafka:9092", consumerGroup: surtitle.fillers, lagThreshold: "200", offsetResetPolicy: earliest }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: { name: surtitle-feedback }
spec:
  scaleTargetRef: { name: surtitle-feedback }
  pollingInterval: 10
  minReplicaCount: 1
  maxReplicaCount: 4
  triggers:
    - type: kafka
      metadata: { bootstrapServers: "kafka:9092", consumerGroup: surtitle.feedback, lagThreshold: "500", offsetResetPolicy: earliest }
