# Runs `topo check --cluster` with one pod on each of four nodes. The pod with index 0 prints the report.
apiVersion: batch/v1
kind: Job
metadata:
  name: topo-cluster
spec:
  completionMode: Indexed
  # Set these two, and WORLD_SIZE below, to the number of nodes.
  completions: 4
  parallelism: 4
  # A pod that fails is not started again, and does not stop the others.
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      containers:
        - name: topo
          # Replace with the image of your jobs, with topo installed in it.
          image: YOUR-REGISTRY/YOUR-IMAGE:YOUR-TAG
          # The pods may start minutes apart while the nodes pull the image.
          command: [topo, check, --nccl, --cluster, /shared/fleet, --init-deadline, "900"]
          # Kubernetes sets JOB_COMPLETION_INDEX. Add the NCCL variables of your jobs.
          env:
            - name: WORLD_SIZE
              value: "4"
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            limits:
              # All GPUs of a node, so that each pod gets its own. Add the RDMA resources of your jobs.
              nvidia.com/gpu: 8
          securityContext:
            capabilities:
              # RDMA needs locked memory.
              add: [IPC_LOCK]
          volumeMounts:
            - name: shared
              mountPath: /shared
            - name: shm
              mountPath: /dev/shm
      volumes:
        - name: shared
          persistentVolumeClaim:
            # Replace with a claim whose access mode is ReadWriteMany.
            claimName: YOUR-CLAIM
        - name: shm
          emptyDir:
            medium: Memory
