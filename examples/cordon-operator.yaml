# A small remediation operator: it scrapes dcgm-exporter, and cordons each node that reports Xid 79.
# Apply it, run `dryrack fault add xid --node hgx-0 --code 79`, and watch `dryrack kubectl get nodes`.
apiVersion: v1
kind: Namespace
metadata: {name: remediation}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: cordon, namespace: remediation}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: cordon}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: cordon}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cordon}
subjects: [{kind: ServiceAccount, name: cordon, namespace: remediation}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cordon, namespace: remediation}
spec:
  selector:
    matchLabels: {app: cordon}
  template:
    metadata:
      labels: {app: cordon}
    spec:
      serviceAccountName: cordon
      containers:
        - name: operator
          image: python:3.12
          command: [python3, -u, -c]
          args:
            - |
              import json, os, re, ssl, time
              from pathlib import Path
              from urllib.request import Request, urlopen

              account = Path("/var/run/secrets/kubernetes.io/serviceaccount")
              tls = ssl.create_default_context(cafile=account / "ca.crt")
              server = "https://{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}/api/v1".format(**os.environ)

              def call(method, path, body=None):
                  token = (account / "token").read_text()
                  headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
                  request = Request(server + path, body and json.dumps(body).encode(), headers, method=method)
                  return json.load(urlopen(request, context=tls))

              while True:
                  for pod in call("GET", "/pods?labelSelector=app=nvidia-dcgm-exporter")["items"]:
                      try:
                          metrics = urlopen(f"http://{pod['status']['podIP']}:9400/metrics", timeout=5).read().decode()
                      except (KeyError, OSError):
                          continue
                      if re.search(r"^DCGM_FI_DEV_XID_ERRORS\S.* 79$", metrics, re.MULTILINE):
                          call("PATCH", f"/nodes/{pod['spec']['nodeName']}", {"spec": {"unschedulable": True}})
                          print("cordoned", pod["spec"]["nodeName"])
                  time.sleep(1)
