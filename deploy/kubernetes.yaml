# kubectl create secret generic hinstream --from-literal=token=$(openssl rand -hex 16)
# Set the image and the arguments below, then: kubectl apply -f deploy/kubernetes.yaml
apiVersion: v1
kind: Service
metadata:
  name: hinstream
  labels: { app.kubernetes.io/name: hinstream }
spec:
  clusterIP: None
  # A worker that is paused or has lost Kafka is not ready, but still serves queries.
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: hinstream }
  ports:
    - { name: http, port: 6066, targetPort: http }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: hinstream
spec:
  serviceName: hinstream
  # One pod publishes. The other joins from its empty volume as a standby, by reading the input topics.
  replicas: 2
  # A pod that is not ready must not prevent the other from starting.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: hinstream }
  template:
    metadata:
      labels: { app.kubernetes.io/name: hinstream }
    spec:
      # A Service named hinstream would set HINSTREAM_PORT, which the worker reads as its --port.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Time for the checkpoint that the worker takes as it stops.
      terminationGracePeriodSeconds: 130
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: hinstream }
      containers:
        - name: worker
          image: hinstream:latest
          imagePullPolicy: IfNotPresent
          args: [serve, --kafka, "kafka:9092", --classify, paper, --similar, author-paper-author]
          env:
            - name: HINSTREAM_TOKEN
              valueFrom:
                secretKeyRef: { name: hinstream, key: token }
          ports:
            - { name: http, containerPort: 6066 }
          # The web server is up during recovery, so a long one does not fail this probe.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            initialDelaySeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
