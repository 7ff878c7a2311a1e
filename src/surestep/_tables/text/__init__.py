"""The only place that looks at a spelling. Each rule is sure, or else it asks."""
