"""Model families, as data. Nothing outside this package looks at `model_type`."""
