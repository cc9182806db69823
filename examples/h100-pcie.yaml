# A profile of your own: name a built-in one as the base, and give what differs.
apiVersion: dryrack.dev/v1alpha1
kind: Profile
base: h100
name: h100-pcie
product: NVIDIA H100 PCIe
gpusPerNode: 2
multiprocessors: 114
power: {limit: 350}
nvlink: null
fabric: none
nics: null
