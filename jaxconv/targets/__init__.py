"""Output formats. Each owns its schemes, byte layout, graph, tokenizer and config."""
