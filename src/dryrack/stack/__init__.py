"""The software of a GPU cluster, as controllers and as the containers of its real pods."""
