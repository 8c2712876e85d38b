# Four pods that share no directory. Pod 0 starts the chief, and the others meet it by name.
# Put in your own image and command, and a volume for /runs that outlives the pod.
#
#   kubectl create secret generic gatherd --from-file=token=<(gatherd token)
#   kubectl apply -f docker/kubernetes.yaml
#   kubectl exec POD -- gatherd status --stacks --address tcp://train-0.train:29650
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # A pod that is replaced alone would open an attempt that the others never join.
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
      containers:
        - name: trainer
          image: gatherd
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - printf '{"step":0,"metrics":{"loss":%d}}\n' $GATHERD_RANK | gatherd worker
          env:
            - name: GATHERD_TOKEN
              valueFrom:
                secretKeyRef: {name: gatherd, key: token}
            - name: GATHERD_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: GATHERD_WORLD_SIZE
              value: "4"
            - name: MASTER_ADDR
              value: train-0.train
            - name: GATHERD_DIR
              value: /runs/train
          volumeMounts:
            - {name: runs, mountPath: /runs}
      volumes:
        - name: runs
          emptyDir: {}
