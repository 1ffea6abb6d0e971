# Three nodes in three zones, without authentication. Clients in the same namespace bootstrap from highwater:9092.
apiVersion: v1
kind: Service
metadata:
  name: highwater-nodes
spec:
  clusterIP: None
  # A node is ready only once it has found the others.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: highwater
  ports:
    - { name: kafka, port: 9092 }
    - { name: controller, port: 9093 }
    - { name: http, port: 8080 }
---
apiVersion: v1
kind: Service
metadata:
  name: highwater
spec:
  # A node that is still catching up can tell clients who leads.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: highwater
  ports:
    - { name: kafka, port: 9092 }
---
# Nobody logs in, so only this keeps the cluster's other pods from the records and the quorum.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: highwater
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: highwater
  policyTypes: [Ingress]
  ingress:
    # Every pod of this namespace.
    - from:
        - podSelector: {}
      ports:
        - port: 9092
        - port: 8080
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: highwater
      ports:
        - port: 9093
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: highwater
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: highwater
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: highwater
spec:
  serviceName: highwater-nodes
  replicas: 3
  # No node is ready before a majority runs, so they must start together.
  podManagementPolicy: Parallel
  # A rollout would then delete a pod while another is down. Evict them instead, as docs/deployment.md shows.
  updateStrategy:
    type: OnDelete
  selector:
    matchLabels:
      app.kubernetes.io/name: highwater
  template:
    metadata:
      labels:
        app.kubernetes.io/name: highwater
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          minDomains: 3
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: highwater
      containers:
        - name: highwater
          image: highwater:0.2.0
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
            - name: KAFKA_NODE_ID
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" } }
            - name: KAFKA_BROKER_RACK
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['topology.kubernetes.io/zone']" } }
            - name: KAFKA_LISTENERS
              value: PLAINTEXT://:9092,CONTROLLER://:9093
            - name: KAFKA_ADVERTISED_LISTENERS
              value: PLAINTEXT://$(POD).highwater-nodes.$(NAMESPACE).svc:9092
            - name: KAFKA_CONTROLLER_QUORUM_VOTERS
              value: >-
                0@highwater-0.highwater-nodes.$(NAMESPACE).svc:9093,
                1@highwater-1.highwater-nodes.$(NAMESPACE).svc:9093,
                2@highwater-2.highwater-nodes.$(NAMESPACE).svc:9093
            - name: KAFKA_HTTP_LISTENER
              value: ":8080"
            # Once the cluster exists: "false" here, and CLUSTER_ID as `highwater status` shows it.
            - name: KAFKA_AUTO_CREATE_CLUSTER_ENABLE
              value: "true"
          ports:
            - { name: kafka, containerPort: 9092 }
            - { name: controller, containerPort: 9093 }
            - { name: http, containerPort: 8080 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/highwater }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
