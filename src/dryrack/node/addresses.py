"""Pod addresses. They are unique in the cluster, and one is reused only after all others were."""

import ipaddress

POD_NETWORK = ipaddress.IPv4Network("10.244.0.0/14")
SERVICE_NETWORK = ipaddress.IPv4Network("10.96.0.0/16")
GATEWAY, NAME_SERVER = str(POD_NETWORK[1]), str(SERVICE_NETWORK[10])
HOST_IP = "127.0.0.1"


class Addresses:
    def __init__(self, network: ipaddress.IPv4Network = POD_NETWORK, host: str = HOST_IP) -> None:
        """`host` is what pods report as their node's address."""
        self._network, self.host = network, host
        self._taken: set[str] = set()
        self._last = 0

    def take(self) -> str:
        while True:
            self._last = (self._last + 1) % self._network.num_addresses
            address = str(self._network[self._last])
            if self._last % 256 not in (0, 1, 255) and address not in self._taken:
                self._taken.add(address)
                return address

    def reserve(self, address: str) -> None:
        self._taken.add(address)

    def release(self, address: str) -> None:
        self._taken.discard(address)
