"""The scenes that ship. They were written and labelled by a model."""
