# nccl-tests on 2 hosts of 8 GPUs, each rank bound beside its GPU. Needs the MPI Operator (kubeflow.org/v2beta1).
#
# Replace IMAGE with one that has Open MPI, sshd, Python 3.10+ and nccl-tests (built with MPI=1) in
# /opt/nccl_tests/build. Only the launcher needs nemo_numa. Then:
#
#   kubectl apply -f nccl-test-mpijob.yaml
#   kubectl logs -f job/nccl-test-launcher
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: nccl-test
spec:
  slotsPerWorker: 8
  launcherCreationPolicy: WaitForWorkersReady
  runPolicy:
    cleanPodPolicy: Running
    backoffLimit: 0 # A retry would hide a fabric that fails now and then.
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: launcher
              image: IMAGE
              command: [nemo-numa, nccl-test]
              # Add --min-busbw with a figure from hosts that you trust, and the job fails below it.
              args: [--platform, hgx, --fabric, ib, --bind]
              env:
                - { name: WORKERS, value: "2" } # The workers' replicas.
                - { name: GPUS, value: "8" } # slotsPerWorker.
                - { name: OMPI_ALLOW_RUN_AS_ROOT, value: "1" }
                - { name: OMPI_ALLOW_RUN_AS_ROOT_CONFIRM, value: "1" }
                # The stack expects NICs named ibp0 to ibp7. For other names:
                # - { name: EXTRA_MPI_ENV, value: "NCCL_IB_HCA=mlx5 UCX_NET_DEVICES=all" }
              resources:
                requests: { cpu: "1", memory: 512Mi }
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: worker # With no command, the operator starts sshd.
              image: IMAGE
              securityContext:
                capabilities:
                  add: [IPC_LOCK, SYS_NICE] # To register memory for RDMA, and to set a memory policy.
              resources:
                limits:
                  nvidia.com/gpu: 8
                  rdma/ib: 1 # Use the name that your RDMA device plugin advertises.
              volumeMounts:
                - { name: shared-memory, mountPath: /dev/shm }
          volumes:
            - name: shared-memory
              emptyDir: { medium: Memory }
