# Each GPU node's pod prints one snapshot to its log, then idles.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: topo-snapshot
spec:
  selector:
    matchLabels:
      app: topo-snapshot
  template:
    metadata:
      labels:
        app: topo-snapshot
    spec:
      # Replace with the label and the taint of your GPU nodes.
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      runtimeClassName: nvidia
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      containers:
        - name: topo
          # Replace with a glibc image that has topo, sh and sleep.
          image: YOUR-REGISTRY/topo:YOUR-TAG
          command:
            - sh
            - -c
            # The log would mix stderr into the JSON. A node without GPUs exits 3 and still
            # prints its snapshot, so the status is not looked at.
            - topo snapshot 2>/tmp/stderr; touch /tmp/done; exec sleep infinity
          # The NVIDIA runtime shows every GPU and mounts NVML. No nvidia.com/gpu is requested,
          # so the scheduler still has them all.
          env:
            - name: NVIDIA_VISIBLE_DEVICES
              value: all
            - name: NVIDIA_DRIVER_CAPABILITIES
              value: utility
          readinessProbe:
            exec:
              command: [sh, -c, test -e /tmp/done]
            periodSeconds: 5
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            runAsUser: 0
            capabilities:
              drop: [ALL]
              # Only for reading ACS. Without it, ACS is unknown and is not compared.
              add: [SYS_ADMIN]
