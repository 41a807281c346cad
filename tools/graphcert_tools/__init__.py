"""The `graphcert` command."""
