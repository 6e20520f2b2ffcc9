"""Each peer's requirements, and the script that times it inside its own environment."""
