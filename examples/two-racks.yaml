# dryrack up --profile gb200 --nodes 4 --topology examples/two-racks.yaml
topology:
  domains:
    - name: left
      uuid: 00000000-0000-0000-0000-00000000000a
      cliques:
        - {id: 7, nodes: [worker-0, worker-1]}
    - name: right
      uuid: 00000000-0000-0000-0000-00000000000b
      cliques:
        - {id: 7, nodes: [worker-2, worker-3]}
