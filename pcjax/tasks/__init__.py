"""Using a trained model. Evaluation during and after training takes this same path."""
