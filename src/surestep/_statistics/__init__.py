"""What is computed from a fitted table model: predictions and scores."""
