"""What needs Paddle itself. These modules import it, so `paddle_layers.py` imports them only when they are used."""
