"""The real handlers, template and workflow files, on a virtual clock."""
