"""In-place work, views and buffer reuse."""
