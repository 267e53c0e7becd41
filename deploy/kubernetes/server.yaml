# The coordinator's server. It is a Job because it ends with its study. See deploy/README.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fedmed-server
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: fedmed-server
spec:
  backoffLimit: 10
  template:
    metadata:
      labels: {app: fedmed-server}
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        # Otherwise every start would make the private keys readable by the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: fedmed-server}
        - name: tmp
          emptyDir: {}
      initContainers:
        # Holds the pod until its folder has been copied to the volume.
        - name: receive
          image: fedmed
          command: [sh, -c, "until [ -e /data/ready ]; do sleep 2; done"]
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: server
          image: fedmed
          command: [fedmed-server, --dir, /data/server, --listen, "0.0.0.0:9092"]
          env:
            - {name: HF_HOME, value: /data/weights}
          ports:
            - {name: grpc, containerPort: 9092}
          readinessProbe:
            exec:
              command: [fedmed, status, --dir, /data/server, --check]
            periodSeconds: 20
            timeoutSeconds: 15
          resources:
            requests: {cpu: "1", memory: 4Gi}
          volumeMounts: *mounts
          securityContext: *confined
---
# It must pass TCP through: the kits trust only the server's own certificate.
apiVersion: v1
kind: Service
metadata:
  name: fedmed-server
spec:
  type: LoadBalancer
  selector: {app: fedmed-server}
  ports:
    - {name: grpc, port: 9092, targetPort: grpc}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fedmed-server
spec:
  podSelector:
    matchLabels: {app: fedmed-server}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 9092}
