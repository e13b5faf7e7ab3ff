"""The HTML report that each bundle carries."""
