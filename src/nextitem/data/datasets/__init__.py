"""The public datasets that are known by name, and the pickled files in which the field passes them around."""
