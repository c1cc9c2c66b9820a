# First: kubectl create secret generic kollector --from-literal=KOLLECTOR_TOKEN=$(openssl rand -hex 16)
apiVersion: v1
kind: ConfigMap
metadata:
  name: kollector
data:
  appdata.toml: |
    app = "shop"
    kafka.brokers = ["kafka:9092"]
    admin = { listen = "0.0.0.0:9464", token = "${KOLLECTOR_TOKEN}" }

    [jobs.notify]
    source = { type = "kafka", topics = ["orders"] }
    handler = { type = "http", url = "http://shop/orders" }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kollector
spec:
  replicas: 2
  selector:
    matchLabels: { app: kollector }
  template:
    metadata:
      labels: { app: kollector }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      # drain_timeout, and time to commit.
      terminationGracePeriodSeconds: 40
      containers:
        - name: kollector
          image: registry.example/kollector:0.1.0
          envFrom:
            - secretRef: { name: kollector }
          ports:
            - { name: admin, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
          securityContext: { runAsNonRoot: true, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false }
          volumeMounts:
            - { name: settings, mountPath: /etc/kollector }
      volumes:
        - name: settings
          configMap: { name: kollector }
