"""The parts of `jaxconv.batch`."""
