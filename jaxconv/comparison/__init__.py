"""The measurements and the report behind `jaxconv compare`."""
