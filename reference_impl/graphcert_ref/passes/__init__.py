"""The passes. `graphcert_ref.compiler` lists them in the order that they run."""
