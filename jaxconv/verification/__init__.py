"""The checks behind `jaxconv verify`."""
