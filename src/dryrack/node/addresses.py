"""Pod addresses. They are unique in the cluster, and one is reused only after all others were."""

import ipaddress

POD_NETWORK = ipaddress.IPv4Network("10.244.0.0/14")
SERVICE_NETWORK = ipaddress.IPv4Network("10.96.0.0/16")
GATEWAY, NAME_SERVER = str(POD_NETWORK[1]), str(SERVICE_NETWORK[10])


class Addresses:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._last = 0

    def take(self) -> str:
        while True:
            self._last = (self._last + 1) % POD_NETWORK.num_addresses
            address = str(POD_NETWORK[self._last])
            if self._last % 256 not in (0, 1, 255) and address not in self._taken:
                self._taken.add(address)
                return address

    def reserve(self, address: str) -> None:
        self._taken.add(address)

    def release(self, address: str) -> None:
        self._taken.discard(address)
