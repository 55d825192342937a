"""Choosing codes and widths by what a model computes on some text."""
