"""What MXNet's operators and attributes mean."""
