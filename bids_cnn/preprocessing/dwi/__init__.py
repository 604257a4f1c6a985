"""From diffusion-weighted volumes to tensor maps."""
