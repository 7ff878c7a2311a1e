"""The primal-dual Newton steps that finish the default solver."""
