"""The built-in cases. Each module or package here is one area, and is named after it."""
