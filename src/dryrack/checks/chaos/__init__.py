"""`dryrack chaos`: disrupt, then prove that the GPUs came back."""
