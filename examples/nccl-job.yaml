# All-reduce over InfiniBand between two 8-GPU nodes. `kubectl logs -f job/all-reduce-launcher` shows it.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: all-reduce
spec:
  slotsPerWorker: 8
  runPolicy: {cleanPodPolicy: Running}
  mpiReplicaSpecs:
    Launcher:
      template:
        spec:
          containers:
            - name: main
              image: nvcr.io/nvidia/pytorch:26.01-py3
              command: [mpirun, --allow-run-as-root, -x, NCCL_DEBUG=INFO, all_reduce_perf_mpi, -b, 1G, -e, 8G, -f, "2"]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: main
              image: nvcr.io/nvidia/pytorch:26.01-py3
              resources:
                limits: {nvidia.com/gpu: 8, rdma/ib: 1}
