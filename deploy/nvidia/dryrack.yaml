# For dryrack's chart, when NVIDIA's own components are to offer and label the GPUs.
devicePlugin: {enabled: false}
gpuLabels: {enabled: false}
