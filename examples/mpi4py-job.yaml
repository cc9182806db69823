# A real all-reduce over two worker pods. The cluster file must map the image to an Open MPI with mpi4py:
#   images: [{match: "example/mpi4py*", python: ./conda-env}]
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: sum}
spec:
  slotsPerWorker: 2
  runPolicy: {backoffLimit: 0, cleanPodPolicy: Running}
  mpiReplicaSpecs:
    Launcher:
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: launcher
              image: example/mpi4py
              command: [mpirun, --allow-run-as-root, --bind-to, none, python, -c]
              args:
                - |
                  from mpi4py import MPI
                  world = MPI.COMM_WORLD
                  total, hosts = world.allreduce(world.rank + 1), world.gather(MPI.Get_processor_name())
                  if world.rank == 0:
                      print(f"{world.size} ranks on {len(set(hosts))} hosts add up to {total}")
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - {name: worker, image: example/mpi4py}
