"""Similarity search over the wordings of earlier ideas."""
