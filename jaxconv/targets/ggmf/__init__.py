"""ggmf files, for the GPT-NeoX loader of redpajama.cpp."""
