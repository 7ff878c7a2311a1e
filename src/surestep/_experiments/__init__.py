"""The papers' experiments, which `surestep reproduce` runs."""
