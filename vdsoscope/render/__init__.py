"""Results to text, JSON, Prometheus, DOT and plots. Nothing here observes the machine or reads an option."""
