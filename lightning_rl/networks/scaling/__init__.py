"""Running statistics that put observations, rewards and costs into units of their own."""
