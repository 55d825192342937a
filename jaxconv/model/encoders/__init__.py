"""The networks around a language model. A family's module has `read(Context) -> Parts`."""
