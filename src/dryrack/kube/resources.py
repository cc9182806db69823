"""The API resources that dryrack uses, and how their URLs are formed."""

from typing import NamedTuple
from urllib.parse import quote


class Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        parts = ["/apis" if "/" in self.api_version else "/api", self.api_version]
        if namespace:
            parts += ["namespaces", quote(namespace, safe="")]
        return "/".join(part for part in (*parts, self.plural, quote(name, safe=""), subresource) if part)


def resource_of(api_version: str, kind: str) -> Resource:
    """Derive the plural as Kubernetes' own generators do."""
    singular = kind.lower()
    plural = singular[:-1] + "ies" if singular.endswith("y") else singular + ("es" if singular.endswith("s") else "s")
    return Resource(api_version, kind, plural)


CONFIG_MAPS = resource_of("v1", "ConfigMap")
EVENTS = resource_of("v1", "Event")
NAMESPACES = resource_of("v1", "Namespace")
NODES = resource_of("v1", "Node")
PODS = resource_of("v1", "Pod")
SECRETS = resource_of("v1", "Secret")
SERVICES = resource_of("v1", "Service")
SERVICE_ACCOUNTS = resource_of("v1", "ServiceAccount")
CRDS = resource_of("apiextensions.k8s.io/v1", "CustomResourceDefinition")
DAEMON_SETS = resource_of("apps/v1", "DaemonSet")
JOBS = resource_of("batch/v1", "Job")
ENDPOINT_SLICES = resource_of("discovery.k8s.io/v1", "EndpointSlice")
LEASES = resource_of("coordination.k8s.io/v1", "Lease")
DEVICE_CLASSES = resource_of("resource.k8s.io/v1", "DeviceClass")
CLAIMS = resource_of("resource.k8s.io/v1", "ResourceClaim")
CLAIM_TEMPLATES = resource_of("resource.k8s.io/v1", "ResourceClaimTemplate")
SLICES = resource_of("resource.k8s.io/v1", "ResourceSlice")
COMPUTE_DOMAINS = resource_of("resource.nvidia.com/v1beta1", "ComputeDomain")
CLIQUES = resource_of("resource.nvidia.com/v1beta1", "ComputeDomainClique")
NETWORK_POLICIES = resource_of("networking.k8s.io/v1", "NetworkPolicy")
VOLCANO_JOBS = resource_of("batch.volcano.sh/v1alpha1", "Job")
POD_GROUPS = resource_of("scheduling.volcano.sh/v1beta1", "PodGroup")
QUEUES = resource_of("scheduling.volcano.sh/v1beta1", "Queue")
MPI_JOBS = resource_of("kubeflow.org/v2beta1", "MPIJob")
CERTIFICATIONS = resource_of("nvcre.nvidia.com/v1alpha1", "Certification")
MEASUREMENTS = resource_of("nvcre.nvidia.com/v1alpha1", "BandwidthMeasurement")
FAULTS = resource_of("dryrack.dev/v1alpha1", "Fault")
