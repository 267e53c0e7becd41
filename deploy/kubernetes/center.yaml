# One hospital's client. Put the centre's name in place of A. See deploy/README.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fedmed-client
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fedmed-client
spec:
  # A key serves one client at a time.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: fedmed-client}
  template:
    metadata:
      labels: {app: fedmed-client}
    spec:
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
          persistentVolumeClaim: {claimName: fedmed-client}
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
        - name: client
          image: fedmed
          command: [fedmed-client, --center, A, --dir, /data/kit, --keep-running]
          env:
            - {name: HF_HOME, value: /data/weights}
            # torch would start a thread for each of the node's cores.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            # limits: {nvidia.com/gpu: 1}
          volumeMounts: *mounts
          securityContext: *confined
---
# A client only connects outwards.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fedmed-client
spec:
  podSelector:
    matchLabels: {app: fedmed-client}
  policyTypes: [Ingress]
